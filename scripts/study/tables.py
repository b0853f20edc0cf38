"""The paper's Tables 2, 4 and 5 and its Figure 3 as Markdown, from whichever runs have ended."""

from collections.abc import Iterator

import numpy as np
from arms import ARMS, CHECKPOINTS, PAIRS, valid_bleu
from scales import Scale

from ccl_fairseq.evaluation.difficulty.buckets import split_into_buckets
from ccl_fairseq.evaluation.runs import best_validation, first_to_reach
from ccl_fairseq.workflows.compare.plan import Plan
from ccl_fairseq.workflows.compare.results import as_run
from ccl_fairseq.workflows.compare.significance import mean_score
from ccl_fairseq.workflows.compare.tables import Cells, as_markdown, differences, paired, settings_tried, with_spread


def tables(plan: Plan, scale: Scale) -> dict[str, str]:
    best, averaged = ([each.cells(plan) for each in differences(plan, PAIRS, name)] for name in CHECKPOINTS)
    return as_markdown(
        {
            "Test scores (Tables 2 and 5)": _scores(plan, "bleu_compound_split" if scale.compound_split else "bleu"),
            "Differences in BLEU, best checkpoints": best,
            "Differences in BLEU, averaged checkpoints": averaged,
            "Updates to reach the vanilla CL run's best validation BLEU (Table 4)": _speed(plan),
            "BLEU by difficulty, averaged checkpoints (Figure 3)": _buckets(plan),
            "Settings tried on validation": settings_tried(plan),
        }
    )


def _scores(plan: Plan, headline: str) -> Iterator[Cells]:
    for arm in ARMS:
        if runs := list(plan.tested(arm).values()):
            best, average = ([run["test"][name] for run in runs] for name in CHECKPOINTS)
            row = {
                "Arm": ARMS[arm].label,
                "BLEU": with_spread([each[headline] for each in best]),
                "By seed": ", ".join(f"{each[headline]:.2f}" for each in best),
                "BLEU, averaged": with_spread([each[headline] for each in average]),
            }
            for label, key in (("chrF", "chrf"), ("COMET", "comet")):
                if all(key in each for each in best):
                    row[label] = with_spread([each[key] for each in best])
            yield row | {"Validation BLEU": with_spread(list(map(valid_bleu, runs)))}


def _speed(plan: Plan) -> Iterator[Cells]:
    for arm, control, runs, controls in paired(plan, PAIRS):
        if control == "baseline":
            continue
        steps = []
        for run, twin in zip(runs, controls, strict=True):
            target = best_validation(as_run(control, twin), "bleu")
            assert target is not None
            reached = first_to_reach(as_run(arm, run), target, "bleu")
            steps.append((target["num_updates"], reached["num_updates"] if reached else None))
        yield {
            "Arm": ARMS[arm].label,
            "Vanilla CL, by seed": "; ".join(f"{needed:,}" for needed, _ in steps),
            "This arm": "; ".join(f"{own:,}" if own else "never" for _, own in steps),
            "Speed-up": "; ".join(f"{needed / own:.2f}" if own else "none" for needed, own in steps),
        }


def _buckets(plan: Plan) -> Iterator[Cells]:
    """By the CL loss under R-Drop's first seed."""
    if (judge := plan.tested("rdrop").get(1)) is None:
        return
    buckets = split_into_buckets(np.array(judge["test"]["cl"]), 3)
    for arm in ARMS:
        if runs := [run["test"]["average"] for run in plan.tested(arm).values()]:
            scores = np.array([mean_score([run], [bucket.rows for bucket in buckets]) for run in runs]).T.tolist()
            cells = {bucket.name.capitalize(): with_spread(each) for bucket, each in zip(buckets, scores, strict=True)}
            yield {"Arm": ARMS[arm].label, **cells}
