"""Translation with an image for each sentence."""

import functools
import inspect
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from fairseq import utils
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig
from torch import Tensor

from ..core.batch_plan import ALIGNED_PARTS
from ..core.settings import CCLSettings, infer_alpha, setting
from ..errors import CCLError, exit_on_error
from .datasets import CipherDataset, ImageDataset
from .translation import CCLTranslationTask

if TYPE_CHECKING:
    from ..data.images.feature_files import FeatureFiles

logger = logging.getLogger(__name__)

_PAPER_ALPHA, _PAPER_BATCH = 0.001, 30  # from the paper's Table 6


@dataclass
class MultimodalConfig(TranslationConfig):
    image_features: str = setting("", "HDF5 files, arrays or their folder, joined by colons")
    shuffle_images: bool = setting(False, "as a control, give each sentence another's image")
    flip_images: bool = setting(False, "mirror the second view's image, as ccl_cipherdaug always does")


@register_task("ccl_multimodal_translation", dataclass=MultimodalConfig)
class CCLMultimodalTranslationTask(CCLTranslationTask):
    """ccl_translation with images. fairseq has no such task for a baseline, so this takes plain criterions too.

    Example:
        ```sh
        fairseq-train bin --user-dir ccl_fairseq --task ccl_multimodal_translation --image-features features.h5 \\
          --arch multimodal_transformer_tiny --criterion ccl_rdrop ...
        ```
    """

    takes_one_view = True

    @functools.cached_property
    def feature_files(self) -> "FeatureFiles":
        from ..data.images.feature_files import FeatureFiles  # other tasks need no h5py

        return FeatureFiles(self._image_feature_paths())

    def kind_of_features(self) -> str:
        from ..data.images.feature_files import kind_of_features

        _ = self.feature_files  # refuses paths that hold no features
        return kind_of_features(self._image_feature_paths())

    def obstacle_to_stage(self, part: str) -> str | None:
        return "a new phrase would not be in the image" if part in ALIGNED_PARTS else super().obstacle_to_stage(part)

    def _image_feature_paths(self) -> list[Path]:
        if not self.cfg.image_features:
            raise CCLError("ccl_multimodal_translation needs --image-features, such as ccl features writes.")
        return [Path(path).expanduser() for path in utils.split_paths(self.cfg.image_features)]

    @exit_on_error()
    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        if "regions" not in inspect.signature(model.forward).parameters:
            raise CCLError(
                f"{type(model).__name__} takes no images; use --arch multimodal_transformer_tiny or vl_t5, "
                "or for text alone --task ccl_translation."
            )
        self._model_width = getattr(model, "image_width", None)
        return model

    @exit_on_error()
    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        if len(utils.split_paths(self.cfg.data)) > 1:
            raise CCLError("Sharded data (a:b:c) cannot be matched with images; prepare the corpus as one folder.")
        super().load_dataset(split, *args, **kwargs)
        pairs = self.datasets[split]
        images = self.feature_files.open_split(Path(self.cfg.data), split, len(pairs))
        if (width := getattr(self, "_model_width", None)) not in (None, images.width):
            raise CCLError(
                f"The model reads features of width {width} and these have {images.width}; "
                "give --image-features of the kind that it was trained on."
            )
        order = np.arange(len(pairs))
        if self.cfg.shuffle_images:
            logger.warning("--shuffle-images: each sentence in %s gets another sentence's image.", split)
            ring = np.random.default_rng(0).permutation(len(pairs))
            order[ring] = np.roll(ring, 1)
        has_cipher = isinstance(pairs, CipherDataset)
        if has_cipher:
            logger.info("The second view in %s is the enciphered source and %s.", split, images.second_view)
        self.datasets[split] = ImageDataset(pairs, images, order.tolist(), has_cipher or self.cfg.flip_images)

    @exit_on_error()
    def build_dataset_for_inference(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CCLError("Typed sentences have no images; use ccl translate on a table that names them.")

    def inferred_alpha(self) -> float:
        """Return the paper's alpha for images, converted to our loss on this corpus."""
        tokens = float(self._ccl_training_set.tgt_sizes.mean())
        return infer_alpha(_PAPER_ALPHA, _PAPER_BATCH, tokens)

    def fixed_difficulty(self, settings: CCLSettings, dataset: ImageDataset) -> Tensor:
        if settings.measure != "objects":
            return super().fixed_difficulty(settings, dataset)
        counts = dataset.images.count_objects()
        if counts is None:
            raise CCLError(
                "These features carry no detections (obj_conf, as in VL-T5's files), so there are no objects to "
                "count; choose another --ccl-difficulty, or give your own counts as --ccl-difficulty-file."
            )
        return torch.tensor(counts)[dataset.order]
