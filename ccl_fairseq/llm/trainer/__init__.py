"""The adapter between the engine and the transformers Trainer."""

from ...moved import names_of_former_module

__getattr__ = names_of_former_module(__name__)
