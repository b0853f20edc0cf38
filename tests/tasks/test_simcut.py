"""SimCut's loss through stock fairseq-train."""

import pytest
from fairseq_runs import history, train


def test_the_fused_and_the_plain_loss_train_alike(data, tmp_path):
    flags = ["--max-epoch", 2, "--ccl-divergence", "simcut", "--ccl-alpha", 3]
    train(data, tmp_path / "fused", *flags).ok()
    train(data, tmp_path / "plain", *flags, "--ccl-plain-loss").ok()
    fused, plain = ([row["train_cl"] for row in history(tmp_path / name)] for name in ("fused", "plain"))
    assert len(fused) == 2 and min(fused) > 0 and fused == pytest.approx(plain, rel=1e-3)
