"""The public names for pretrained translators. Nothing in the package imports this module."""

from pathlib import Path

from ..huggingface import holds_model
from ..workflows.translate.translator import Translator
from .families.published import load_family
from .options import DecodingOptions
from .tuning.translator_tuning import tune_translator

__all__ = ["Translator", "is_translator", "load_translator", "tune_translator"]


def is_translator(model: str | Path) -> bool:
    """Return whether a model is of the Marian, NLLB, M2M100, mBART, T5 or Whisper family, as published or tuned.

    A name that is no file or folder is looked up on the Hugging Face hub, and one that is not there is a `CCLError`.

    Example:
        ```python
        assert is_translator("google-t5/t5-small") and not is_translator("checkpoint_best.pt")
        ```
    """
    return (not Path(model).exists() or holds_model(Path(model))) and load_family(str(model)) is not None


def load_translator(
    model: str | Path, source: str | None = None, target: str | None = None, options: DecodingOptions | None = None
) -> Translator:
    """Return a `Translator` that searches as `ccl generate` does: greedily, unless `options` say otherwise.

    Args:
        model: Its name on the Hugging Face hub, its folder, or a checkpoint. A language model is given ALMA's prompt.
        source: An ISO code, or the model's own. The languages may be left out if the model has one direction.
        target: The same, for the language to write.
        options: The beam, the batch size and the other flags of `ccl generate`.

    Example:
        ```python
        load_translator("google-t5/t5-small", "en", "de", DecodingOptions(beam=4)).translate(["A dog runs."])
        ```
    """
    return Translator(model, source=source, target=target, options=options or DecodingOptions())
