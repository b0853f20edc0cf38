"""The families of pretrained translators, and how each is given text or speech in the form that it was trained on."""
