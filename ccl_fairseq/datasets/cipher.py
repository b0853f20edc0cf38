"""A pair dataset whose batches also hold every ciphertext of their sources."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import BaseWrapperDataset, LanguagePairDataset
from fairseq.data.data_utils import collate_tokens

from ..criterions.inputs import CIPHER_KEY


class CipherDataset(BaseWrapperDataset):
    """The criterion draws the key: loader workers know neither the epoch nor the update."""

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
        rows = [by_id[index][key] for key in range(len(self._views)) for index in batch["id"].tolist()]
        tokens = collate_tokens(rows, self.dataset.src_dict.pad(), left_pad=self.dataset.left_pad_source)
        shape = (len(self._views), len(samples))
        lengths = torch.tensor([len(row) for row in rows])
        return {**batch, CIPHER_KEY: {"src_tokens": tokens.unflatten(0, shape), "src_lengths": lengths.view(shape)}}
