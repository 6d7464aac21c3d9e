"""The experiments of the HTEMTL paper and the BiGMTL poster: `python -m bench.papers --data FOLDER`.

Runs what is not stored yet, on one thread, and then writes the tables and pictures of all that is.
"""

import argparse
from pathlib import Path

from bench.papers import cases
from bench.papers.experiments import EXPERIMENTS, schedule
from bench.papers.methods import result_of
from bench.papers.report import write_report
from bench.papers.study import Study
from threadpoolctl import threadpool_limits
from tqdm import tqdm

ROOT = Path(__file__).parents[2]


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"the number of repeats must be a whole number, not {text!r}")
    return int(text)


def _experiment(text: str) -> tuple[str, int | None]:
    name, _, count = text.partition("=")
    if name not in EXPERIMENTS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(EXPERIMENTS)}")
    return name, _count(count) if count else None


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.papers", description=__doc__)
    add, methods = (
        parser.add_argument,
        {m for each in EXPERIMENTS.values() for ms in each.values() for m in ms},
    )
    add("experiments", nargs="*", type=_experiment, metavar="NAME[=REPEATS]", help=", ".join(EXPERIMENTS))
    add("--data", type=Path, help="the folder of data files; see docs/league.md")
    add("--repeats", type=_count, help="10, or 1 with --quick; 0 only writes the report")
    add("--without", nargs="+", default=[], choices=sorted(methods), metavar="METHOD", help="leave for later")
    add("--results", type=Path, default=ROOT / "bench/results/papers", help="where results are kept")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--quick", action="store_true", help="tiny made-up data and few steps: a check that everything runs")
    mode("--whole-grids", action="store_true", help="search the paper's whole grids, which takes days")
    add("--docs", action="store_true", help="put the tables and pictures into docs/")
    arguments = parser.parse_args()
    if arguments.quick and arguments.docs:
        parser.error("the figures of --quick mean nothing, so they do not go into the docs")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data: {arguments.data} is not a folder")
    return arguments


def main() -> None:
    arguments = _arguments()
    mode = "quick" if arguments.quick else "whole-grids" if arguments.whole_grids else "default"
    study = Study(arguments.results / mode, arguments.data, arguments.quick, arguments.whole_grids)
    usual = (1 if study.quick else 10) if arguments.repeats is None else arguments.repeats
    chosen = arguments.experiments or dict.fromkeys(EXPERIMENTS).items()
    runs = schedule({name: usual if count is None else count for name, count in chosen}, arguments.without)

    missing = {run.case: cases.missing_file(run.case, study.data_folder, study.quick) for run in runs}
    for case, file in missing.items():
        if file:
            print(f"Skipping {case}: {file} was not found. See docs/league.md.")
    runs = [run for run in runs if not missing[run.case]]
    due = [run for run in runs if not study.path(run).exists()]
    with threadpool_limits(1), tqdm(due, total=len(runs), initial=len(runs) - len(due), unit="run") as bar:
        for run in bar:
            bar.set_postfix_str(f"{run.case}, {run.method}, repeat {run.seed + 1}")
            result_of(study, run)
    print(f"The report is {write_report(study, ROOT / 'docs' if arguments.docs else None)}.")


if __name__ == "__main__":
    main()
