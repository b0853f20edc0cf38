"""Speech translation."""

import functools
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from fairseq.models.speech_to_text import S2TTransformerModel
from fairseq.tasks import register_task
from fairseq.tasks.speech_to_text import SpeechToTextTask
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..compat.bleu import add_scorer, translate_for_bleu
from ..core.settings import CCLSettings
from ..data.prepared_folder import transcript_letters
from ..data.speech.clip import as_spoken
from ..errors import CCLError, exit_on_error
from ..kernels.cpu import reuse_large_blocks
from ..kernels.fairseq_layers import sped_up
from ..models.speech_transformer import CTCHead, SpeechEncoder
from .datasets import SeededSpeechDataset
from .hook import CurriculumHook

_GREEDY = Namespace(beam=1, max_len_a=0.1, max_len_b=10)  # ten subwords a second


@register_task("ccl_speech_to_text")
class CCLSpeechToTextTask(CurriculumHook, SpeechToTextTask):
    """fairseq's speech_to_text task with the curriculum hook.

    Example:
        ```sh
        fairseq-train bin --user-dir ccl_fairseq --task ccl_speech_to_text --config-yaml config_st.yaml \\
          --train-subset train_st --valid-subset dev_st --criterion ccl_framemask ...
        ```
    """

    @classmethod
    def add_args(cls, parser: Any) -> None:
        super().add_args(parser)
        add = parser.add_argument
        add("--speed-change", type=float, metavar="X", help="vary each clip's tempo and pitch by up to this share")
        add("--eval-bleu", action="store_true", help="also validate by the BLEU of greedy translations")
        add("-s", "--source-lang", help="the language that is spoken")
        add("-t", "--target-lang", help="the language of the translations, which chooses the tokeniser for BLEU")

    @exit_on_error()
    def build_model(self, args: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(args, from_checkpoint)
        if self.data_cfg.use_audio_input and isinstance(model, S2TTransformerModel):
            raise CCLError(
                "This architecture reads filterbanks and the data holds waveforms; "
                "prepare it without --waveforms, or use --arch speechut_st."
            )
        return model

    @exit_on_error()
    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        super().load_dataset(split, *args, **kwargs)
        dataset = self.datasets[split]
        if self.data_cfg.use_audio_input and self.args.max_source_positions < self.data_cfg.use_sample_rate:
            raise CCLError(
                f"--max-source-positions counts a waveform's samples, so {self.args.max_source_positions} is under "
                f"a second; the longest clip in {split} has {dataset.sizes.max()}."
            )
        if self._ccl_criterion is None:  # decoding
            return
        if self.data_cfg.sampling_alpha != 1 and "," in split:
            raise CCLError("sampling_alpha gives the same id to other clips in each epoch; set it to 1 in the config.")
        if getattr(self, "multitask_tasks", None) or self.data_cfg.config.get("dataset_transforms"):
            raise CCLError("Multitask targets and dataset_transforms, which mix clips, are not supported; drop them.")
        change = (getattr(self.args, "speed_change", None) or 0) * split.startswith("train")
        if not 0 <= change <= 0.5 or (change and self.data_cfg.use_audio_input):
            raise CCLError("--speed-change is for filterbanks, and takes a share from 0 to 0.5, such as 0.1.")
        self.datasets[split] = clips = SeededSpeechDataset(dataset, self.args.seed, change)
        if getattr(self.args, "eval_bleu", False) and not split.startswith("train"):
            references = [text for part in clips.parts for text in part.tgt_texts]
            clips.marks = add_scorer(self, split, references, self.args.target_lang or "und")

    def train_step(self, sample: dict[str, Any], model: Any, criterion: Any, *args: Any, **kwargs: Any) -> Any:
        """Train on a batch, adding to the criterion's loss that of each CTC layer which the model has."""
        heard: dict[CTCHead, Any] = {}
        with ExitStack() as stack:
            if isinstance(encoder := getattr(model, "encoder", None), SpeechEncoder):
                for head in filter(None, (encoder.transcript_head, encoder.translation_head)):
                    keep = head.register_forward_hook(lambda head, given, out: heard.update({head: (out, given[1])}))
                    stack.enter_context(keep)
                add = functools.partial(self._add_ctc_losses, encoder, heard)
                stack.enter_context(criterion.register_forward_hook(add))
            return super().train_step(sample, model, criterion, *args, **kwargs)

    def _add_ctc_losses(self, encoder: Any, heard: dict[CTCHead, Any], criterion: Any, inputs: Any, out: Any) -> Any:
        sample, (loss, size, log) = inputs[1], out
        for head, (log_probs, packing) in heard.items():
            labels, lengths = sample["target"], sample["target_lengths"] - 1
            if head is encoder.transcript_head:
                # A dummy batch may have the ids of another set.
                rows = [self._transcripts[index % len(self._transcripts)] for index in sample["id"].tolist()]
                labels, lengths = pad_sequence(rows, True).to(labels), lengths.new_tensor(list(map(len, rows)))
            views = packing.sentences // len(labels)
            mean = head.loss(log_probs, packing, labels.repeat(views, 1), lengths.repeat(views)) / views
            loss = loss + 2 * mean  # as the criterion sums two views, and counts a lone one twice
        return loss, size, log

    @functools.cached_property
    def _transcripts(self) -> list[Tensor]:
        """Each training clip's transcript as CTC labels, without the letters that the model lacks."""
        labels = {letter: label for label, letter in enumerate(transcript_letters(Path(self.args.data)), 1)}
        texts = (as_spoken(text) for part in self._ccl_training_set.parts for text in part.src_texts)
        return [torch.tensor([labels[each] for each in text if each in labels], dtype=torch.int32) for text in texts]

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any, **kwargs: Any) -> Any:
        loss, size, log = super().valid_step(sample, model, criterion, **kwargs)
        if getattr(self.args, "eval_bleu", False):
            with sped_up(model, getattr(criterion, "speeds_up_model", False)):
                log |= translate_for_bleu(self, self.build_generator([model], _GREEDY), sample, model)
        return loss, size, log

    def begin_epoch(self, epoch: int, model: nn.Module) -> None:
        super().begin_epoch(epoch, model)
        if next(model.parameters()).is_cpu:
            reuse_large_blocks()

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("num_workers"):
            # A thread would load ahead, and share numpy's seeded stream with this one.
            kwargs["data_buffer_size"] = 0
        return super().get_batch_iterator(dataset, *args, **kwargs)

    def probe_dataset(self, valid: SeededSpeechDataset, train: SeededSpeechDataset) -> SeededSpeechDataset:
        return valid.augmented_like(train)

    def fixed_difficulty(self, settings: CCLSettings, dataset: SeededSpeechDataset) -> Tensor:
        if settings.measure == "frames":
            return torch.tensor(dataset.sizes)
        if settings.measure == "length":
            words = torch.tensor([len(text.split()) for part in dataset.parts for text in part.src_texts])
            if not words.any():
                raise CCLError("length counts a transcript's words, and the manifest has no src_text; use frames.")
            return words
        return super().fixed_difficulty(settings, dataset)
