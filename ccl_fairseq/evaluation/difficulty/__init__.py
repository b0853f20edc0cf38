"""Each sentence's losses under a trained model, their table, and scores by difficulty."""

from ...moved import names_of_former_module

__getattr__ = names_of_former_module(__name__)
