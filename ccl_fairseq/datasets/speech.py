"""Speech whose ids and random transforms are the same whenever, and wherever, it is loaded."""

import copy
import dataclasses
from typing import Any

import numpy as np
import torch
from fairseq.data import BaseWrapperDataset
from fairseq.data.data_utils import numpy_seed


class SpeechDataset(BaseWrapperDataset):
    """Wraps a SpeechToTextDataset, or several that fairseq has joined."""

    def __init__(self, dataset: Any, seed: int) -> None:
        super().__init__(dataset)
        self.parts = getattr(dataset, "datasets", [dataset])
        self._seed = seed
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
        return dataclasses.replace(item, index=index)  # each of several splits counts from 0

    def augmented_like(self, train: "SpeechDataset") -> "SpeechDataset":
        """These clips under the training set's transforms, drawn the same way every time."""
        clips = copy.copy(self.dataset)
        for name in vars(clips).keys() & {"feature_transforms", "waveform_transforms"}:
            setattr(clips, name, getattr(train.parts[0], name))
        return SpeechDataset(clips, self._seed)
