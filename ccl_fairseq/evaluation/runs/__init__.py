"""What training runs recorded, and what follows from it."""

from ...moved import names_of_former_module

__getattr__ = names_of_former_module(__name__)
