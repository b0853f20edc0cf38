"""Toy fairseq models, batches and criterions, and a step of them in this process."""

from argparse import Namespace
from dataclasses import replace
from types import SimpleNamespace

import torch
from fairseq.data import Dictionary
from fairseq.data.language_pair_dataset import collate
from fairseq.models.transformer import TransformerModel
from torch.nn.functional import pad

from ccl_fairseq.core import BatchPlan
from ccl_fairseq.criterions import CCLRDropCriterion, ConsistencyCriterion, ConsistencyCriterionConfig
from ccl_fairseq.criterions.net_inputs import CCL_KEY

DICTIONARY = Dictionary()
for number in range(26):
    DICTIONARY.add_symbol(str(number))
TASK = SimpleNamespace(source_dictionary=DICTIONARY, target_dictionary=DICTIONARY)
LENGTHS = [3, 9, 5, 12, 4, 7, 2, 10]


class ShiftedSource(ConsistencyCriterion):
    """A criterion whose second view shifts the token ids, so that no dropout is needed."""

    def two_views(self, sample):
        tokens = sample["net_input"]["src_tokens"]
        return sample["net_input"], {**sample["net_input"], "src_tokens": tokens.where(tokens < 5, tokens - 1)}


def make_model(dropout=0.3, kind=TransformerModel, **options):
    """Return a tiny seeded fairseq model in training mode."""
    torch.manual_seed(0)
    stack = {"layers": 1, "embed_dim": 16, "ffn_embed_dim": 16, "attention_heads": 2}
    sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in stack.items()}
    tied = "adaptive_softmax_cutoff" not in options
    return kind.build_model(Namespace(dropout=dropout, share_all_embeddings=tied, **sizes, **options), TASK).train()


def make_criterion(kind=CCLRDropCriterion, **options):
    """Return a criterion of this class for the toy task, by default with label smoothing of 0.1."""
    return kind(ConsistencyCriterionConfig(**{"label_smoothing": 0.1, "sentence_avg": False, **options}), TASK)


def make_batch(ids=range(8)):
    """Return a batch of the toy sentence pairs with these ids, with its plan."""

    def sentence(seed, length):
        words = torch.randint(4, len(DICTIONARY), (length,), generator=torch.Generator().manual_seed(seed))
        return pad(words, (0, 1), value=DICTIONARY.eos())

    examples = [{"id": i, "source": sentence(i, LENGTHS[-i]), "target": sentence(99 + i, LENGTHS[i])} for i in ids]
    return with_plan(collate(examples, DICTIONARY.pad(), DICTIONARY.eos()))


def with_plan(batch, **changes):
    """Return the batch with a plan: two views, alpha 5 and weights of 1, but for `changes`."""
    return {**batch, CCL_KEY: replace(BatchPlan.unweighted(batch["id"], 5.0, 0), **changes)}


def step(criterion, model, batch):
    """Run one seeded forward and backward pass, and return its loss, size, log and gradients."""
    model.zero_grad()
    torch.manual_seed(1)
    loss, size, log = criterion(model, batch)
    loss.backward()
    grads = [parameter.grad.clone() for parameter in model.parameters() if parameter.grad is not None]
    return SimpleNamespace(loss=loss.detach(), size=size, log=log, grads=grads)


def assert_same_step(first, second):
    torch.testing.assert_close((first.loss, first.grads), (second.loss, second.grads), rtol=1e-4, atol=1e-4)
