"""What there is to train on."""

from typing import NamedTuple

import torch

from ...errors import CCLError
from ...kernels import cpu
from .choices import Choices, TuningChoices


class Hardware(NamedTuple):
    cores: int
    gpus: int = 0
    has_bf16: bool = False  # on every GPU
    cores_have_bf16: bool = False

    @classmethod
    def here(cls) -> "Hardware":
        """torch's count of threads follows OMP_NUM_THREADS, and its count of GPUs CUDA_VISIBLE_DEVICES."""
        gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        has_bf16 = all(torch.cuda.get_device_capability(gpu)[0] >= 8 for gpu in gpus)
        return cls(torch.get_num_threads(), len(gpus), has_bf16, cpu.multiplies_bf16())

    def precision_on(self, device: str) -> str:
        """The fastest."""
        if device == "cpu":
            return "bf16" if self.cores_have_bf16 else "fp32"
        return "bf16" if self.has_bf16 else "fp16"

    def check(self, choices: Choices | TuningChoices) -> None:
        """fairseq would turn to the CPU and say nothing."""
        processes = choices.processes if isinstance(choices, Choices) else 1
        if choices.device == "cuda" and self.gpus < processes:
            raise CCLError(
                f"This run is for {processes} GPU(s) and torch sees {self.gpus}; "
                "run it where they are, or start it anew with --device cpu or fewer --processes."
            )
