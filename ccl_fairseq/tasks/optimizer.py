"""Muon under fairseq, for any task and criterion."""

from ast import literal_eval
from typing import Any

from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.adam import FairseqAdamConfig

from ..errors import CCLError, exit_on_error
from ..kernels.muon import Muon, hidden_matrices

NAME = "ccl_muon"
# An optimiser is given bare tensors, and `param_group` is the one mark that their fp32 copies keep.
_MATRIX = "ccl_matrix"


# fairseq checks the class name on resume, so it is part of the checkpoint format.
@register_optimizer(NAME, dataclass=FairseqAdamConfig)
class CCLMuon(FairseqOptimizer):
    """Muon for the linear layers and Adam for the rest. It takes Adam's flags, and one rate serves both."""

    @exit_on_error()
    def __init__(self, cfg: FairseqAdamConfig, params: Any) -> None:
        super().__init__(cfg)
        params = list(params)
        matrices = [each for each in params if getattr(each, "param_group", None) == _MATRIX]
        if not matrices:
            raise CCLError(f"--optimizer {NAME} found no linear layer to train in this model; use --optimizer adam.")
        self._optimizer = Muon(params, matrices, **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        cfg = self.cfg
        betas = literal_eval(cfg.adam_betas) if isinstance(cfg.adam_betas, str) else cfg.adam_betas
        return {"lr": cfg.lr[0], "betas": tuple(betas), "eps": cfg.adam_eps, "weight_decay": cfg.weight_decay}

    @staticmethod
    @exit_on_error()
    def prepare_trainer(trainer: Any) -> None:
        """Mark the model's matrices, and refuse settings that would flatten them."""
        common = trainer.cfg.common
        if common.memory_efficient_fp16 or common.memory_efficient_bf16 or trainer.is_fsdp:
            raise CCLError(f"--optimizer {NAME} needs whole fp32 matrices; use --fp16 or --bf16, and no sharded model.")
        common.fp16_no_flatten_grads = True
        for matrix in hidden_matrices(trainer.get_model()):
            vars(matrix)["param_group"] = _MATRIX
