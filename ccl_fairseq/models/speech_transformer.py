"""A speech translator for hours of audio, not hundreds: convolutions between its layers, and two CTC losses.

The lower two thirds of the encoder work in steps of 40 ms and learn to spell the transcript. The rest works in steps
of 80 ms, and learns to give the translation's subwords.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq.models import FairseqEncoder, register_model, register_model_architecture
from fairseq.models.speech_to_text.s2t_transformer import S2TTransformerModel, base_architecture
from fairseq.models.transformer import TransformerConfig, TransformerDecoder
from fairseq.modules import FairseqDropout, PositionalEmbedding
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor, nn
from torch.nn.functional import ctc_loss, glu, pad, silu

from ..compat.checkpoints import read_checkpoint
from ..data.prepared_folder import transcript_letters
from ..errors import CCLError
from ..kernels.packed.packing import Packing
from .named_weights import first_mismatch, renamed
from .saved_args import remember

_STRIDE, _WINDOW = 4, 8  # frames
_REACH = 7  # steps on each side that a convolution sees
_OF_CTC = "^(transcript_head|translation_head|embed_letters)"
_DEFAULTS = {"encoder_embed_dim": 128, "encoder_ffn_embed_dim": 512, "encoder_layers": 6, "decoder_layers": 2}
_DEFAULTS |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "share_decoder_input_output_embed": True}
_DEFAULTS |= {"attention_dropout": 0, "activation_dropout": 0}


class _Depthwise(torch.autograd.Function):
    """Convolves each column of [steps, width] with its own column of `kernels`.

    oneDNN's convolution has a slow gradient for so long a kernel, and at some widths never returns in bf16.
    """

    @staticmethod
    def forward(ctx: Any, line: Tensor, kernels: Tensor) -> Tensor:
        ctx.save_for_backward(line, kernels)
        total = torch.zeros_like(line)
        for shifted, factors in zip(_shifts(line), kernels, strict=True):
            total.addcmul_(shifted, factors)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        line, kernels = ctx.saved_tensors
        return _Depthwise.apply(grad, kernels.flip(0)), torch.stack([(each * grad).sum(0) for each in _shifts(line)])


def _shifts(line: Tensor) -> Tensor:
    return pad(line, (0, 0, _REACH, _REACH)).unfold(0, len(line), 1).mT


class Convolution(nn.Module):
    """The Conformer's convolution (Gulati et al., 2020) with its residual, on packed rows and with no batch norm."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.first, self.last = nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.kernels = nn.Parameter(torch.randn(2 * _REACH + 1, width) / (2 * _REACH + 1) ** 0.5)
        self.dropout = FairseqDropout(dropout)

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        # The clips are laid end to end, with enough zeros between them that none hears another.
        places = torch.arange(len(rows), device=rows.device)
        places = places + _REACH * torch.bucketize(places, packing.starts[1:], right=True)
        line = rows.new_zeros(len(rows) + _REACH * packing.sentences, rows.shape[1])
        line.index_copy_(0, places, glu(self.first(self.norm(rows))).to(rows.dtype))
        return rows + self.dropout(self.last(silu(_Depthwise.apply(line, self.kernels).index_select(0, places))))


class CTCHead(nn.Module):
    """Gives each step's log-probabilities of the labels and of the blank, which is label 0."""

    def __init__(self, width: int, labels: int, weight: float) -> None:
        super().__init__()
        self.output_projection, self.loss_weight = nn.Linear(width, labels), weight

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        return self.output_projection(rows).float().log_softmax(-1)

    def loss(self, log_probs: Tensor, packing: Packing, labels: Tensor, lengths: Tensor) -> Tensor:
        """Return the weighted CTC loss of an output, without the clips that have no labels or too many to fit."""
        by_time = packing.unpack(log_probs).transpose(0, 1)
        losses = ctc_loss(by_time, labels, packing.starts.diff(), lengths, reduction="none", zero_infinity=True)
        return self.loss_weight * (losses * (lengths > 0)).sum()


def _run_stock_layer(layer: Any, rows: Tensor, packing: Packing) -> Tensor:
    return packing.pack(layer(packing.unpack(rows).transpose(0, 1), ~_is_real(packing)).transpose(0, 1))


def _is_real(packing: Packing) -> Tensor:
    return torch.arange(packing.width, device=packing.starts.device) < packing.starts.diff()[:, None]


class SpeechEncoder(FairseqEncoder):
    def __init__(self, args: Any) -> None:
        super().__init__(None)
        width, layers, cfg = args.encoder_embed_dim, range(args.encoder_layers), TransformerConfig.from_namespace(args)
        self.embed_frames = nn.Linear(_WINDOW * args.input_feat_per_channel, width)
        self.convolutions = nn.ModuleList(Convolution(width, args.dropout) for _ in layers)
        self.layers = nn.ModuleList(TransformerEncoderLayerBase(cfg) for _ in layers)
        self.middle_norm, self.layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.embed_positions = PositionalEmbedding(args.max_source_positions, width, padding_idx=1)
        self.transcript_head = self.translation_head = None
        if args.transcript_labels and args.transcript_ctc:
            self.transcript_head = CTCHead(width, 1 + args.transcript_labels, args.transcript_ctc)
            self.embed_letters = nn.Embedding(1 + args.transcript_labels, width)
        if args.translation_ctc:
            self.translation_head = CTCHead(width, args.tgt_dict_size, args.translation_ctc)

    def start_from(self, path: Path) -> None:
        """Take the weights of a checkpoint's encoder, and those of its CTC layers where they have as many labels."""
        if not path.is_file():
            raise CCLError(f"--load-pretrained-encoder-from {path} is not a file; give a checkpoint.")
        ours, theirs = self.state_dict(), renamed(read_checkpoint(path)["model"], [("^decoder", None), (r"^\w+\.", "")])
        if name := first_mismatch(*(renamed(each, [(_OF_CTC, None)]) for each in (ours, theirs))):
            raise CCLError(f"The encoder of {path} differs in {name}; give the architecture and sizes that it has.")
        fitting = {name: value for name, value in theirs.items() if name in ours and ours[name].shape == value.shape}
        self.load_state_dict(ours | fitting)

    def encode_rows(
        self, frames: Tensor, lengths: Tensor, multiple: int = 1, run_layer: Callable[..., Tensor] = _run_stock_layer
    ) -> tuple[Tensor, Packing]:
        """Encode [clips, frames, bins] as packed rows. The CPU's fast path brings its own way to run a layer."""
        margin = (_WINDOW - _STRIDE) // 2
        windows = pad(frames, (0, 0, margin, margin + -frames.shape[1] % _STRIDE)).unfold(1, _WINDOW, _STRIDE)
        packing = Packing(_STRIDE * torch.arange(windows.shape[1], device=frames.device) < lengths[:, None], multiple)
        rows = self.embed_frames(packing.pack(windows.mT.flatten(2)))
        lower = len(self.layers) - len(self.layers) // 3
        for number, (convolution, layer) in enumerate(zip(self.convolutions, self.layers, strict=True), 1):
            rows = run_layer(layer, convolution(rows, packing), packing)
            if number == lower:
                rows, packing = self._spell_and_halve(self.middle_norm(rows), packing, multiple)
        rows = self.layer_norm(rows)
        if self.training and self.translation_head:
            self.translation_head(rows, packing)  # for its loss alone, which the task takes by a hook
        return rows, packing

    def _spell_and_halve(self, rows: Tensor, packing: Packing, multiple: int) -> tuple[Tensor, Packing]:
        """Add the letters that were heard (Nozaki and Komatsu, 2021), average each two steps, and add positions."""
        if self.transcript_head:
            rows = rows + self.transcript_head(rows, packing).exp().to(rows.dtype) @ self.embed_letters.weight
        pairs = pad(packing.unpack(rows), (0, 0, 0, packing.width % 2)).unflatten(1, (-1, 2)).mean(2)
        halved = Packing(is_real := _is_real(packing)[:, ::2], multiple)
        return halved.pack(pairs + self.embed_positions((~is_real).long())), halved

    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> dict[str, list[Tensor]]:
        rows, packing = self.encode_rows(src_tokens, src_lengths)
        return {"encoder_out": [packing.unpack(rows).transpose(0, 1)], "encoder_padding_mask": [~_is_real(packing)]}

    @torch.no_grad()
    def ctc_scores(self, frames: Tensor, lengths: Tensor, translations: Sequence[Sequence[Tensor]]) -> Iterator[Tensor]:
        """Yield the CTC log-probabilities of each clip's translations, which are -inf for any too long to fit."""
        assert self.translation_head
        rows, packing = self.encode_rows(frames, lengths)
        clips = self.translation_head(rows, packing).split(packing.starts.diff().tolist())
        for steps, labels in zip(clips, translations, strict=True):
            by_time, joined = steps[:, None].expand(-1, len(labels), -1), torch.cat(list(labels)).to(steps.device)
            sizes = torch.tensor(list(map(len, labels)))
            yield -ctc_loss(by_time, joined, torch.full_like(sizes, len(steps)), sizes, reduction="none")

    def reorder_encoder_out(self, encoder_out: dict[str, list[Tensor]], new_order: Tensor) -> dict[str, list[Tensor]]:
        (states,), (padding,) = encoder_out["encoder_out"], encoder_out["encoder_padding_mask"]
        return {"encoder_out": [states[:, new_order]], "encoder_padding_mask": [padding[new_order]]}


@register_model("ccl_speech_transformer")
class SpeechTransformerModel(S2TTransformerModel):
    @staticmethod
    def add_args(parser: Any) -> None:
        S2TTransformerModel.add_args(parser)
        for side, weight in (("transcript", 0.5), ("translation", 0.3)):
            description = f"the weight of the CTC loss on the {side}"
            parser.add_argument(f"--{side}-ctc", type=float, default=weight, metavar="X", help=description)

    @classmethod
    def build_model(cls, args: Any, task: Any) -> "SpeechTransformerModel":
        remember(args, transcript_labels=len(transcript_letters(Path(task.args.data))))
        return super().build_model(args, task)

    @classmethod
    def build_encoder(cls, args: Any) -> SpeechEncoder:
        encoder = SpeechEncoder(args)
        if (path := getattr(args, "load_pretrained_encoder_from", None)) and not hasattr(args, "has_its_encoder"):
            encoder.start_from(Path(path))
            remember(args, has_its_encoder=True)  # the path stays, for the later check of its kind of features
        return encoder

    @classmethod
    def build_decoder(cls, args: Any, task: Any, embed_tokens: nn.Embedding) -> TransformerDecoder:
        return TransformerDecoder(args, task.target_dictionary, embed_tokens)


@register_model_architecture("ccl_speech_transformer", "ccl_speech_transformer")
def _set_defaults(args: Any) -> None:
    remember(args, **{name: getattr(args, name, value) for name, value in _DEFAULTS.items()})
    base_architecture(args)
