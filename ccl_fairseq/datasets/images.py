"""A pair dataset whose batches also hold each sentence's image."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data import BaseWrapperDataset
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..criterions.inputs import FLIPPED_KEY
from ..data.images.regions import Regions, SplitImages


class ImageDataset(BaseWrapperDataset):
    """`order` gives each sentence the image of that one."""

    def __init__(self, pairs: Any, images: SplitImages, order: Sequence[int], with_flipped: bool) -> None:
        super().__init__(pairs)
        self.src_sizes, self.tgt_sizes = pairs.src_sizes, pairs.tgt_sizes
        self.images, self.order, self._with_flipped = images, order, with_flipped

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self.dataset.collater(samples)
        if not samples:
            return batch
        owners = [self.order[index] for index in batch["id"].tolist()]
        plain = [self.images.regions(owner) for owner in owners]
        batch["net_input"].update(_collate(plain))
        if self._with_flipped:
            batch[FLIPPED_KEY] = _collate(list(map(self.images.flipped, owners, plain)))
        return batch


def _collate(images: list[Regions]) -> dict[str, Tensor]:
    features, boxes = (pad_sequence(list(map(torch.from_numpy, part)), True) for part in zip(*images, strict=True))
    counts = torch.tensor([len(image.features) for image in images])
    return {"regions": features, "boxes": boxes, "region_padding": torch.arange(boxes.shape[1]) >= counts[:, None]}
