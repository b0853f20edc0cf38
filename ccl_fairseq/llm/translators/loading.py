"""From a name or a folder to a translator."""

from pathlib import Path

from ...errors import CCLError
from ..families.examples import choose_direction
from ..families.published import load_family
from ..generate import Answerer
from ..models import holds_model
from ..options import DecodingOptions
from ..records.reading import parse_direction
from .translator import Translator


def is_translator(model: str | Path) -> bool:
    """Whether it is a Marian, NLLB, M2M100, mBART, T5 or Whisper model, as it was published or tuned.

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
    """Load a published model, a tuned one, or a checkpoint with LoRA adapters.

    Args:
        model: Its name on the Hugging Face hub, or its folder. A language model is given ALMA's prompt.
        source: An ISO code, or the model's own. Both languages may be left out if the model has one direction.
        target: The same, for the language to write.
        options: The beam, the batch size and the other flags of `ccl generate`.

    Example:
        ```python
        load_translator("google-t5/t5-small", "en", "de", DecodingOptions(beam=4)).translate(["A dog runs."])
        ```
    """
    if (source is None) != (target is None):
        raise CCLError("Give both the source and the target language, or neither.")
    answerer, pair = Answerer(str(model), options or DecodingOptions()), source and f"{source}-{target}"
    family = answerer.family
    direction = choose_direction(family, pair, for_training=False) if family else parse_direction(pair)
    if direction is None:
        raise CCLError(f"{model} has no single direction; give the source and the target language.")
    return Translator(answerer, direction)
