"""CCL in transformers: the Trainer, fine-tuning, generation and benchmarks. Nothing here imports fairseq."""

import lazy_loader

# The names in __init__.pyi load on first use, because importing transformers takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
