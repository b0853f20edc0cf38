"""Where the documented `tune_translator` is imported from."""

from ..tuning.translator_tuning import tune_translator as tune_translator
