"""From users' records to token ids."""

from ...moved import names_of_former_module

__getattr__ = names_of_former_module(__name__)
