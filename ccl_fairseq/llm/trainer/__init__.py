"""The adapter between the engine and the transformers Trainer."""

import lazy_loader

# Stored training_args.bin files name the class by this path, or by its own module's.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, [], {"ccl_trainer": ["CCLTrainingArguments"]})
