"""Does CCL help? Trains every arm through the stock commands, and writes the tables. Run it again to go on.

Flags that it does not know, such as --fp16, go to fairseq-train.
"""

import argparse
import os
import sysconfig
from pathlib import Path

from arms import ARMS, plan_for, varied_flags
from curves import write_plots
from running import Runner
from scales import SCALES
from tables import tables

from ccl_fairseq.errors import CCLError, exit_on_error
from ccl_fairseq.files.atomic import write_text_atomically
from ccl_fairseq.workflows.compare.results import read_results
from ccl_fairseq.workflows.compare.scheduling import run_all
from ccl_fairseq.workflows.compare.tables import under_titles


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser("python scripts/study", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("scale", choices=SCALES, help="a third of Multi30K on a CPU, or the paper's IWSLT14 experiments")
    add("corpus", type=Path, help="the Multi30K repository, or IWSLT14's de-en.tgz")
    add("work", type=Path, help="a folder for the data and the runs")
    add("--results", type=Path, help="for each run's result file, and the plots (default: WORK/results)")
    add("--arms", nargs="+", choices=ARMS, default=list(ARMS), metavar="ARM", help="of %(choices)s (default: all)")
    add("--seeds", type=int, default=3, help="of the four main arms (default: %(default)s)")
    add("--jobs", type=int, default=1, help="runs at a time, which share the cores (default: %(default)s)")
    add("--comet", action="store_true", help="score COMET too, after ccl install-comet")
    args, flags = parser.parse_known_args()
    if min(args.seeds, args.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    scale, folder = SCALES[args.scale], args.results or args.work / "results"
    if taken := varied_flags(scale) & {word.partition("=")[0] for word in flags}:
        parser.error(f"the study sets {', '.join(sorted(taken))} for each run; see --seeds, --arms and scales.py")

    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    runner = Runner(scale, args.work, flags, max(1, len(os.sched_getaffinity(0)) // args.jobs), args.comet)
    runner.prepare(args.corpus)
    results = read_results(folder)
    plan = plan_for(scale, args.seeds, results)
    for job in (job for arm in ARMS for job in plan.candidates(arm) + plan.finals(arm) if job.name in results):
        if not runner.description(job).items() <= results[job.name].items():
            raise CCLError(f"{folder / job.name}.json is from other flags or text; give another --results.")
        if args.comet and "test" in results[job.name] and "comet" not in results[job.name]["test"]["best"]:
            raise CCLError(f"{folder / job.name}.json has no COMET; give another --results to score the runs again.")
    failed = run_all(plan, args.arms, runner.run, args.jobs, folder)
    text = under_titles(tables(plan, scale))
    write_text_atomically(args.work / "tables.md", text)
    write_plots(plan, folder)
    print(f"\n{text}\nThese tables are in {args.work / 'tables.md'}, and the plots in {folder}.")
    if failed:
        raise CCLError(f"These runs failed, as told above: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
