"""The method, on torch alone. Equation numbers are the paper's; docs/method.md has them all."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `ccl --help` can read the settings without importing torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
