"""The check of a saved curriculum."""

from .engine import check_state as check_state
