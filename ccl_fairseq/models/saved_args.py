"""What a model keeps in its arguments, which fairseq saves in each checkpoint."""

from contextlib import nullcontext
from typing import Any

from omegaconf import OmegaConf, open_dict

from ..errors import CCLError


def remember(args: Any, **values: Any) -> None:
    """Store values in the model's arguments, so that a checkpoint opens without the files that its run started from."""
    with open_dict(args) if OmegaConf.is_config(args) else nullcontext():
        for name, value in values.items():
            setattr(args, name, value)


def image_width(args: Any, task: Any) -> int:
    """Return the width of a region's features: the checkpoint's, or else the data's. 0 under a task without images."""
    has_images = hasattr(type(task), "feature_files")  # to ask the task itself would open the files
    if getattr(args, "image_width", None) is None:
        remember(args, image_width=task.feature_files.width if has_images else 0)
    if args.image_width and not has_images:
        raise CCLError("This model was trained with images; add --task ccl_multimodal_translation --image-features.")
    if has_images and not args.image_width:
        raise CCLError("This model was trained on text alone; use --task translation.")
    return int(args.image_width)
