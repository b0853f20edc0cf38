"""Speech translation."""

from typing import Any

import torch
from fairseq.models.speech_to_text import S2TTransformerModel
from fairseq.tasks import register_task
from fairseq.tasks.speech_to_text import SpeechToTextTask
from torch import Tensor, nn

from ..core.settings import CCLSettings
from ..errors import CCLError, exit_on_error
from ..kernels.cpu import reuse_large_blocks
from .datasets import SeededSpeechDataset
from .hook import CurriculumHook


@register_task("ccl_speech_to_text")
class CCLSpeechToTextTask(CurriculumHook, SpeechToTextTask):
    """fairseq's speech_to_text task with the curriculum hook.

    Example:
        ```sh
        fairseq-train bin --user-dir ccl_fairseq --task ccl_speech_to_text --config-yaml config_st.yaml \\
          --train-subset train_st --valid-subset dev_st --criterion ccl_framemask ...
        ```
    """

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
        self.datasets[split] = SeededSpeechDataset(dataset, self.args.seed)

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
