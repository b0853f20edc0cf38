"""Muon under fairseq, for any task and criterion."""

from ast import literal_eval
from dataclasses import dataclass
from typing import Any

from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.adam import FairseqAdamConfig

from ..errors import CCLError, exit_on_error
from ..kernels.muon import Muon, hidden_matrices

NAME = "ccl_muon"
# An optimiser is given bare tensors, and `param_group` is the one mark that their fp32 copies keep.
_MATRIX = "ccl_matrix"


@dataclass
class MuonConfig(FairseqAdamConfig):
    pass


# fairseq checks the class name on resume, so it is part of the checkpoint format.
@register_optimizer(NAME, dataclass=MuonConfig)
class CCLMuon(FairseqOptimizer):
    """Muon for the linear layers and Adam for the rest. It takes Adam's flags, and one rate serves both."""

    @exit_on_error()
    def __init__(self, cfg: MuonConfig, params: Any) -> None:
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


@exit_on_error()
def prepare_for_muon(trainer: Any) -> None:
    """Mark the model's matrices for --optimizer ccl_muon, and refuse settings that would flatten them."""
    cfg = trainer.cfg
    if getattr(cfg.optimizer, "_name", None) != NAME:
        return
    if cfg.common.memory_efficient_fp16 or cfg.common.memory_efficient_bf16 or trainer.is_fsdp:
        raise CCLError(f"--optimizer {NAME} needs whole matrices in fp32; use --fp16 or --bf16, and no sharded model.")
    cfg.common.fp16_no_flatten_grads = True
    for matrix in hidden_matrices(trainer.get_model()):
        vars(matrix)["param_group"] = _MATRIX
