"""The paper's alphas for images and LLMs, in our units."""

import logging

logger = logging.getLogger(__name__)


def infer_alpha(paper_alpha: float, paper_batch: int, tokens: float) -> float:
    """The paper's alpha seems to weigh a batch's summed KL against a token's mean cross-entropy."""
    alpha = paper_alpha * paper_batch * tokens
    logger.info(
        "Alpha is %.4g. That is an inference: the paper's %g x its batch of %d x %.1f target tokens a sentence. "
        "--ccl-alpha sets another.",
        *(alpha, paper_alpha, paper_batch, tokens),
    )
    return alpha
