"""The fairseq datasets that the tasks load, and checks on a dataset."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import BaseWrapperDataset, LanguagePairDataset
from fairseq.data.data_utils import collate_tokens, numpy_seed
from torch import Tensor
from torch.nn.functional import grid_sample
from torch.nn.utils.rnn import pad_sequence

from ..criterions.net_inputs import CIPHER_KEY, FLIPPED_KEY
from ..data.images.image_lists import image_id, image_list
from ..data.images.regions import Regions, SplitImages
from ..data.prepared_folder import read_manifest
from ..data.provenance import Facts, digest_of_texts, sample_values
from ..errors import CCLError
from ..files.lines import read_entries

_LENGTH_SAMPLE = 500


class CipherDataset(BaseWrapperDataset):
    """Pairs whose batches hold every ciphertext of their sources. The criterion, not a loader, draws one."""

    def __init__(self, pairs: LanguagePairDataset, views: Sequence[Any]) -> None:
        # Sorting, batching and length limits go by a sentence's longest view.
        by_longest = copy.copy(pairs)
        by_longest.src_sizes = np.maximum.reduce([pairs.src_sizes, *(view.sizes for view in views)])
        super().__init__(by_longest)
        self.src_sizes, self.tgt_sizes = pairs.src_sizes, pairs.tgt_sizes
        self._views = views

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {**self.dataset[index], CIPHER_KEY: [view[index] for view in self._views]}

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self.dataset.collater(samples)
        if not samples:
            return batch
        by_id = {int(sample["id"]): sample[CIPHER_KEY] for sample in samples}  # the collater reorders its rows
        rows = [view for index in batch["id"].tolist() for view in by_id[index]]
        tokens = collate_tokens(rows, self.dataset.src_dict.pad(), left_pad=self.dataset.left_pad_source)
        return {**batch, CIPHER_KEY: tokens.unflatten(0, (len(samples), -1))}  # [sentences, keys, places]

    def facts(self, folder: Path, split: str, role: str) -> Facts:
        """Describe the cipher for a checkpoint's record of its data."""
        manifest = read_manifest(folder) or {}
        keys_and_rings = [*manifest["cipher_keys"], *manifest["cipher"]["rings"]]
        return {"cipher or set of keys": digest_of_texts(map(str, keys_and_rings))}


class ImageDataset(BaseWrapperDataset):
    """Pairs whose batches hold each sentence's image. Sentence i gets the image of sentence `order[i]`."""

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
        batch["net_input"].update(collate_images(plain))
        if self._with_flipped:
            batch[FLIPPED_KEY] = collate_images(list(map(self.images.flipped, owners, plain)))
        return batch

    def facts(self, folder: Path, split: str, role: str) -> Facts:
        """Describe the images for a checkpoint's record of its data."""
        facts = Facts()
        if (names := image_list(folder, split)).is_file():
            facts[f"list of {role} images"] = digest_of_texts(map(image_id, read_entries(names)))
        features = sample_values(self.order, lambda row: self.images.regions(row).features)
        return facts | {f"set of {role} images or their features": features}


def collate_images(images: list[Regions]) -> dict[str, Tensor]:
    features, boxes = (pad_sequence(list(map(torch.from_numpy, part)), True) for part in zip(*images, strict=True))
    counts = torch.tensor([len(image.features) for image in images])
    return {"regions": features, "boxes": boxes, "region_padding": torch.arange(boxes.shape[1]) >= counts[:, None]}


class SeededSpeechDataset(BaseWrapperDataset):
    """One or several joined speech splits, whose ids and random transforms are the same at every loading."""

    def __init__(self, dataset: Any, seed: int, speed_change: float = 0) -> None:
        super().__init__(dataset)
        self.parts = getattr(dataset, "datasets", [dataset])
        self._seed, self._speed_change = seed, speed_change
        self.marks: dict[str, str] = {}  # what each batch carries besides
        self._epoch = torch.ones((), dtype=torch.long).share_memory_()  # loader workers outlive an epoch

    @property
    def tgt_sizes(self) -> Any:
        return np.concatenate([part.tgt_lens for part in self.parts]) + 1

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._epoch.fill_(epoch)

    def __getitem__(self, index: int) -> Any:
        # SpecAugment draws from numpy's global stream, which no checkpoint holds.
        with numpy_seed(self._seed, int(self._epoch), int(index)):
            item = self.dataset[index]
            if self._speed_change:
                item.source = _at_speed(item.source, *1 + self._speed_change * np.random.uniform(-1, 1, 2))
        return dataclasses.replace(item, index=index)  # each of several splits counts from 0

    def collater(self, samples: list[Any]) -> dict[str, Any]:
        return self.dataset.collater(samples) | self.marks if samples else {}

    def augmented_like(self, train: "SeededSpeechDataset") -> "SeededSpeechDataset":
        """Return these clips under the training set's transforms, drawn the same way every time."""
        clips = copy.copy(self.dataset)
        for name in vars(clips).keys() & {"feature_transforms", "waveform_transforms"}:
            setattr(clips, name, getattr(train.parts[0], name))
        return SeededSpeechDataset(clips, self._seed, train._speed_change)


def _at_speed(frames: Tensor, tempo: float, pitch: float) -> Tensor:
    """Return filterbanks [frames, bins] as if the clip were `tempo` times as fast and `pitch` times as high."""
    mels = np.linspace(np.log1p(20 / 700), np.log1p(8_000 / 700), frames.shape[1] + 2)[1:-1]  # Kaldi's centres
    bins = np.interp(np.log1p(np.expm1(mels) / pitch), mels, np.linspace(-1, 1, len(mels)))
    times = np.linspace(-1, 1, max(1, round(len(frames) / tempo)))
    grid = torch.from_numpy(np.stack(np.meshgrid(bins.astype(np.float32), times.astype(np.float32)), -1))
    return grid_sample(frames[None, None], grid[None], align_corners=True)[0, 0]


def check_ids(dataset: Any) -> None:
    """Refuse a dataset whose batches' ids are not indices of the whole of it, as the difficulties are."""
    last = len(dataset) - 1
    ids = dataset.collater([dataset[last]]).get("id")
    if ids is None or ids.tolist() != [last]:
        raise CCLError(
            f'{type(dataset).__name__} does not give each sentence its index as sample["id"], so difficulties '
            "would land on the wrong sentences; train on a single split, or make the dataset report its own indices."
        )


def mean_target_length(dataset: Any) -> float:
    lengths = getattr(dataset, "tgt_sizes", None)
    if lengths is None:
        indices = np.linspace(0, len(dataset) - 1, min(len(dataset), _LENGTH_SAMPLE), dtype=int)
        lengths = [dataset.collater([dataset[index]])["ntokens"] for index in indices]
    return float(np.mean(lengths))
