"""Official fairseq 0.12.2 decodes through a private torch kernel whose interface has since changed."""

import functools
from typing import Any

from fairseq.modules.transformer_layer import TransformerEncoderLayerBase


def switch_off() -> None:
    """Cures "Mask Type should be defined" in fairseq-generate. Later builds have no such path."""
    original = TransformerEncoderLayerBase.__init__

    @functools.wraps(original)
    def __init__(layer: TransformerEncoderLayerBase, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        if hasattr(layer, "can_use_fastpath"):
            layer.can_use_fastpath = False

    TransformerEncoderLayerBase.__init__ = __init__
