"""Two CPU ranks, through fairseq's own DDP."""

import pytest
import torch
from fairseq_runs import (
    BLEU,
    TRAIN_PAIRS,
    assert_same_run,
    curriculum_state,
    history,
    train,
    train_both,
    train_on_two_ranks,
    write_user_dir,
)

SAVE_EACH_RANK = """
import torch
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig
from ccl_fairseq.tasks import CCLTranslationTask

@register_task("spy", dataclass=TranslationConfig)
class Spy(CCLTranslationTask):
    def post_validate(self, model, stats, agg):
        super().post_validate(model, stats, agg)
        torch.save(self.state_dict()["ccl"]["curriculum"], {folder!r} + f"/rank{{torch.distributed.get_rank()}}.pt")
"""


def test_ranks_agree_with_odd_batches_and_layerdrop(data, tmp_path):
    spy = write_user_dir(tmp_path / "spy", SAVE_EACH_RANK.format(folder=str(tmp_path)))
    flags = ["--max-epoch", 3, "--ccl-duration", 99, "--ccl-t-max", 0.5, "--encoder-layers", 2, "--task", "spy"]
    train_both(data, tmp_path, *flags, "--encoder-layerdrop", 0.3, "--decoder-layerdrop", 0.3, *BLEU, user_dir=spy)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert first["competence"] == second["competence"]
    assert torch.equal(first["scores"]["cl"], second["scores"]["cl"]) and torch.equal(
        first["weights"], second["weights"]
    )
    assert [(row["num_updates"], row["scored"]) for row in history(tmp_path)] == [(n, TRAIN_PAIRS) for n in (4, 8, 12)]


@pytest.mark.parametrize(
    "flags", [["--ccl-interval", 3], ["--validate-after-updates", 7]], ids=["interval", "unvalidated"]
)
def test_two_ranks_resume_exactly(data, tmp_path, flags):
    flags = [*flags, "--ccl-duration", 11]
    train_both(data, tmp_path / "whole", *flags, "--max-epoch", 3)
    train_both(data, tmp_path / "broken", *flags, "--max-update", 5)
    train_both(data, tmp_path / "broken", *flags, "--max-epoch", 3)
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_prescoring_and_the_probe_do_not_depend_on_the_number_of_ranks(data, tmp_path):
    flags = ["--max-update", 1, "--ccl-duration", 99, "--ccl-t-max", 0.5, "--ccl-prescore", "yes", "--lr", 1e-30]
    train_both(data, tmp_path / "two", *flags)
    train(data, tmp_path / "one", *flags).ok()
    torch.testing.assert_close(*(curriculum_state(tmp_path / name)["weights"] for name in ("one", "two")))
    assert history(tmp_path / "two")[0]["valid_cl"] == pytest.approx(history(tmp_path / "one")[0]["valid_cl"])


def test_a_refusal_stops_both_ranks(data, tmp_path):
    for result in train_on_two_ranks(data, tmp_path, "--max-epoch", 2, "--dropout", 0):
        assert "--dropout" in result.refusal()
