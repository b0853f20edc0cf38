"""The paper's Tables 2, 4 and 5 and its Figure 3 as Markdown, from whichever runs have ended."""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np
from plan import ARMS, Plan, Result, valid_bleu
from results import CHECKPOINTS, as_run
from significance import bleu, mean_bleu, p_over_seeds, p_over_sentences
from tabulate import tabulate

from ccl_fairseq.evaluation.difficulty.buckets import split_into_buckets
from ccl_fairseq.evaluation.runs.convergence import best_validation, first_to_reach

Cells = dict[str, str]


def tables(plan: Plan) -> dict[str, str]:
    """By title. One with no row yet is left out."""
    parts = {
        "Test scores (Tables 2 and 5)": _scores(plan),
        "Differences in BLEU, best checkpoints": _differences(plan, "best"),
        "Differences in BLEU, averaged checkpoints": _differences(plan, "average"),
        "Updates to reach the vanilla CL run's best validation BLEU (Table 4)": _speed(plan),
        "BLEU by difficulty, averaged checkpoints (Figure 3)": _buckets(plan),
        "Settings tried on validation": _choices(plan),
    }
    filled = {title: list(rows) for title, rows in parts.items()}
    return {title: tabulate(rows, "keys", "github", disable_numparse=True) for title, rows in filled.items() if rows}


def _scores(plan: Plan) -> Iterator[Cells]:
    headline = "bleu_compound_split" if plan.scale.compound_split else "bleu"
    for arm in ARMS:
        if runs := list(plan.tested(arm).values()):
            best, average = ([run["test"][name] for run in runs] for name in CHECKPOINTS)
            row = {
                "Arm": ARMS[arm].label,
                "BLEU": _with_spread([each[headline] for each in best]),
                "By seed": ", ".join(f"{each[headline]:.2f}" for each in best),
                "BLEU, averaged": _with_spread([each[headline] for each in average]),
            }
            for label, key in (("chrF", "chrf"), ("COMET", "comet")):
                if all(key in each for each in best):
                    row[label] = _with_spread([each[key] for each in best])
            yield row | {"Validation BLEU": _with_spread(list(map(valid_bleu, runs)))}


def _differences(plan: Plan, checkpoint: str) -> Iterator[Cells]:
    for arm, control, *results in _pairs(plan):
        runs, controls = ([run["test"][checkpoint] for run in each] for each in results)
        over_seeds = p_over_seeds(runs, controls)
        yield {
            "Arm": ARMS[arm].label,
            "Against": ARMS[control].label,
            "Seeds": str(len(runs)),
            "Difference": _with_spread([bleu(a) - bleu(b) for a, b in zip(runs, controls, strict=True)], "+"),
            "p, sentences": f"{p_over_sentences(runs, controls):.3f}",
            "p, seeds": "" if over_seeds is None else f"{over_seeds:.3f}",
        }


def _speed(plan: Plan) -> Iterator[Cells]:
    for arm, control, runs, controls in _pairs(plan):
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
            scores = np.array([mean_bleu([run], [bucket.rows for bucket in buckets]) for run in runs]).T.tolist()
            cells = {bucket.name.capitalize(): _with_spread(each) for bucket, each in zip(buckets, scores, strict=True)}
            yield {"Arm": ARMS[arm].label, **cells}


def _choices(plan: Plan) -> Iterator[Cells]:
    for arm in ARMS:
        jobs = plan.candidates(arm)
        for job in (job for job in jobs if len(jobs) > 1 and job.name in plan.results):
            yield {
                "Arm": ARMS[arm].label,
                "Flags": "`" + " ".join(f"--{flag} {value}" for flag, value in job.settings.items()) + "`",
                "Validation BLEU": f"{valid_bleu(plan.results[job.name]):.2f}",
                "Chosen": "yes" * (job.settings == plan.chosen(arm)),
            }


def _pairs(plan: Plan) -> Iterator[tuple[str, str, list[Result], list[Result]]]:
    """Each arm with its control, on the seeds that both have. As in the paper, CCL's is its own vanilla CL."""
    for arm in [arm for arm in ARMS if arm != "baseline"]:
        control = ARMS[arm].twin or "baseline"
        runs, controls = plan.tested(arm), plan.tested(control)
        if seeds := sorted(runs.keys() & controls.keys()):
            yield arm, control, [runs[seed] for seed in seeds], [controls[seed] for seed in seeds]


def _with_spread(values: Sequence[float], sign: str = "") -> str:
    """The mean, and the sample standard deviation."""
    return f"{statistics.mean(values):{sign}.2f}" + (f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else "")
