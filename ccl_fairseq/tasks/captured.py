"""--ccl-capture: both views' forward pass, the loss and the backward pass as one compiled graph."""

import functools
import logging
from typing import Any

import numpy as np
import torch
from fairseq.data import LanguagePairDataset
from fairseq.models.speech_to_text import s2t_transformer as s2t
from fairseq.modules import LearnedPositionalEmbedding, SinusoidalPositionalEmbedding
from torch import Tensor, nn

from ..core.batch_plan import BatchPlan
from ..core.consistency_loss import Losses
from ..core.inputs import cutoff_rates
from ..core.loss import Objective, SentenceLosses
from ..core.probe import probing
from ..core.views import CutoffView
from ..criterions.base import ConsistencyCriterion
from ..criterions.net_inputs import NetInput, ordinary_types, token_embeddings
from ..kernels.captured.shapes import WIDTH_MULTIPLE, Lengths, Shapes, lay_out
from ..kernels.captured.transformer import Rows, features, token_losses
from ..kernels.packed.transformer import is_stock_module
from ..kernels.patching import loss_in_head, without_cudnn_attention
from ..models.multimodal_transformer import GatedRegionAttention, MultimodalEncoder, MultimodalTransformerModel
from .datasets import CipherDataset, ImageDataset, SeededSpeechDataset

logger = logging.getLogger(__name__)

# The modules that `kernels.captured.transformer` knows, besides the text Transformer's layers.
_PARTS = {nn.Linear, nn.Embedding, SinusoidalPositionalEmbedding, LearnedPositionalEmbedding}
_PARTS |= {s2t.S2TTransformerModel, s2t.S2TTransformerEncoder, s2t.Conv1dSubsampler, s2t.TransformerDecoderScriptable}
_PARTS |= {s2t.TransformerEncoderLayer, nn.Conv1d}
_PARTS |= {MultimodalTransformerModel, MultimodalEncoder, GatedRegionAttention, nn.Dropout}
_DATASETS = (LanguagePairDataset, CipherDataset, ImageDataset, SeededSpeechDataset)
_MOST_BATCHES_TO_PLAN_BY = 1_000


class CapturedStep:
    """Computes a batch's losses in one graph, which a GPU replays with a CUDA graph for each shape."""

    def __init__(self, task: Any) -> None:
        self._task, self._model, self._criterion = task, task._ccl_model, task._ccl_criterion
        self._parameters, self._subsampler = list(self._model.parameters()), None
        self._device, self._has_run = self._parameters[0].device, False
        self._obstacle = self._find_obstacle()
        # A CPU only rehearses the graph, since it gains nothing from generated code.
        options = {"mode": "reduce-overhead"} if self._device.type == "cuda" else {"backend": "aot_eager"}
        self._graph = torch.compile(token_losses, fullgraph=True, dynamic=False, **options)  # type: ignore[call-overload]
        torch._dynamo.config.optimize_ddp = False  # which would cut the graph at each bucket

    def is_hindered(self, plan: BatchPlan | None = None) -> bool:
        """Return whether something rules out capturing this run, or this plan's batch. Log each reason once."""
        if obstacle := self._obstacle or (plan and plan.dropout_scale != 1 and "a graph's dropout cannot be scaled"):
            warn_once(obstacle)
        return bool(obstacle)

    def losses(self, lengths: Lengths, model: Any, inputs: NetInput, target: Tensor, plan: BatchPlan) -> Losses | None:
        """Return the losses of the stacked views `inputs`, or None if it turns out that they cannot be captured."""
        try:
            with without_cudnn_attention():
                if not self._has_run and not self._matches_own_forward(lengths, inputs, plan.views):
                    self._obstacle = "this fairseq's model computes something other than the stock one"
                    return None
                run = functools.partial(self._run, lengths, inputs, plan)
                return loss_in_head(self._model, run, lambda: model(target))  # DDP must see a forward pass
        except torch._dynamo.exc.TorchDynamoException as error:
            self._obstacle = f"torch could not compile it ({str(error).strip().splitlines()[0]})"
            return None

    def _run(self, lengths: Lengths, inputs: NetInput, plan: BatchPlan, target: Tensor) -> Losses:
        if not self._has_run:
            logger.info("Capturing the step, with batches in %s.", self._shapes)
        self._has_run = True
        # An earlier batch's gradients lie in the graph's memory, which the replay overwrites.
        if held := [each for each in self._parameters if each.grad is not None]:
            for parameter, grad in zip(held, torch._foreach_mul([each.grad for each in held], 1), strict=True):
                parameter.grad = grad
        sides, places = self._in_rows(lengths, self._with_cutoff(inputs, plan), plan.views)
        owners, objective = sides[1].owners, Objective(0, self._criterion.eps, self._criterion.settings.ccl_divergence)
        # As tensors, which change without a new graph.
        factors = torch.stack([plan.weights, plan.alpha * torch.ones_like(plan.weights)])[:, owners]
        wanted = target.flatten()[places]
        for tensor in (*(side.owners for side in sides), wanted, factors):
            torch._dynamo.maybe_mark_dynamic(tensor, tensor.dim() - 2)  # one compilation serves every width
        for side in sides:
            torch._dynamo.maybe_mark_dynamic(side.values, 2)
        torch.compiler.cudagraph_mark_step_begin()
        tokens = self._graph(self._model, sides, wanted, factors, objective, self._criterion.report_accuracy)
        sums = factors.new_zeros(2, 1 + len(target))  # the first column takes the empty slots
        cl, nll = sums.index_add_(1, owners.flatten() + 1, torch.stack([tokens.cl, tokens.nll]))[:, 1:]
        counts = (target != self._criterion.padding_idx).sum(1)
        return Losses(tokens.total, SentenceLosses(cl, nll / objective.taught_views, counts), tokens)

    def _in_rows(self, lengths: Lengths, inputs: NetInput, views: int) -> tuple[list[Rows], Tensor]:
        """Return the sides in their rows, and each target slot's place. Frames and regions are embedded here."""
        sentences, widths = self._shapes.fit(lengths := self._subsampled(lengths))

        def rows(values: Tensor, is_real: Any, width: int) -> tuple[Rows, Tensor]:
            arrays = (each.reshape(len(each), -1, WIDTH_MULTIPLE) for each in lay_out(sentences, is_real, width))
            places, owners = (torch.from_numpy(each).to(self._device, non_blocking=True) for each in arrays)
            return Rows(values.reshape(views, is_real.size, *values.shape[2:])[:, places], owners), places

        source, sides = inputs["src_tokens"], []
        if self._subsampler is not None:
            source = self._subsampler(source, inputs["src_lengths"])[0].transpose(0, 1)
        for index, (name, values) in enumerate({"source": source, "target": inputs["prev_output_tokens"]}.items()):
            columns = np.arange(values.shape[1])[:: -1 if getattr(self._task.cfg, f"left_pad_{name}", False) else 1]
            side, places = rows(values, columns < lengths[index, :, None], widths[index])
            sides.append(side)
        if "regions" in inputs:
            image = self._model.encoder.image_attention.embed(inputs["regions"], inputs["boxes"])
            width = max(self._shapes.most_in_a_row, sentences.shape[1]) * image.shape[1]
            is_real = np.ones((lengths.shape[1], image.shape[1]), bool)
            side, cells = rows(image, is_real, width + -width % WIDTH_MULTIPLE)
            sides.append(Rows(side.values, side.owners.where(~inputs["region_padding"].view(views, -1)[:, cells], -1)))
        return sides, places

    def _with_cutoff(self, inputs: NetInput, plan: BatchPlan) -> NetInput:
        """Negate the tokens whose embeddings cutoff zeroes."""
        if (rates := cutoff_rates(plan, self._criterion.ccl_view)) is None:
            return inputs
        for side in token_embeddings(self._model):
            tokens = inputs[name := "src_tokens" if side == "source" else "prev_output_tokens"]
            is_ordinary = ordinary_types(getattr(self._task, f"{side}_dictionary"), self._device)[0][tokens]
            is_drawn = torch.rand(tokens.shape, device=self._device) < rates.view(-1, 1)
            inputs = {**inputs, name: tokens.where(~(is_drawn & is_ordinary), -tokens)}
        return inputs

    @functools.cached_property
    def _shapes(self) -> Shapes:
        dataset, batches = self._task._ccl_training_set, self._task._ccl_batches.frozen_batches
        targets, batches = dataset.tgt_sizes, batches[:: 1 + len(batches) // _MOST_BATCHES_TO_PLAN_BY]
        sizes = (np.array([[dataset.size(id)[0] for id in ids], targets[ids]], np.int64) for ids in batches)
        return Shapes([self._subsampled(lengths) for lengths in sizes])

    def _subsampled(self, lengths: Lengths) -> Lengths:
        if self._subsampler is None:
            return lengths
        return np.stack([self._subsampler.get_out_seq_lens_tensor(torch.tensor(lengths[0])).numpy(), lengths[1]])

    def _find_obstacle(self) -> str | None:
        view, encoder = self._criterion.ccl_view, getattr(self._model, "encoder", None)
        if torch.__version__ < "2.10":
            return "it needs torch 2.10 or later"
        if type(self._task._ccl_training_set) not in _DATASETS:
            return "the training set is of a class of its own"
        if type(self._criterion).two_views is not ConsistencyCriterion.two_views:
            return "the criterion has a two_views of its own"
        if view.acts_on == "embeddings" and not isinstance(view, CutoffView):
            return "the view changes embeddings"
        for name, module in self._model.named_modules():
            if not is_stock_module(module, _PARTS):
                return f"{name or 'the model'} ({type(module).__name__}) is not a stock Transformer's, or has extras"
        if getattr(encoder, "encoder_freezing_updates", 0) or getattr(encoder, "ctc_proj", None):
            return "the encoder has a CTC loss, or is frozen at first"
        self._subsampler = getattr(encoder, "subsample", None)
        return None

    def _matches_own_forward(self, lengths: Lengths, inputs: NetInput, views: int) -> bool:
        """Return whether the rows give the model's own logits, which an edited fairseq's would not."""
        with probing(self._model, seed=0, dropout=False):
            own = self._model(**inputs)[0].unflatten(0, (views, -1)).flatten(1, 2)
            sides, places = self._in_rows(lengths, inputs, views)
            ours = self._model.decoder.output_projection(features(self._model, *sides)).view(views, places.numel(), -1)
        is_used = sides[1].owners.flatten() >= 0
        own, ours = own[:, places.flatten()[is_used]].float(), ours[:, is_used]
        return bool((own - ours).norm() <= (0.05 if ours.dtype.itemsize == 2 else 1e-3) * own.norm())


@functools.cache
def warn_once(obstacle: str) -> None:
    logger.warning("Training without --ccl-capture: %s.", obstacle)
