"""Making new training inputs from a corpus: ciphers, swapped phrases and sampled subwords."""
