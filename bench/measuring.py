"""What the benchmarks of loss against processor time share: their options, a cache for peers, and output."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from joblib import Memory
from scipy.stats import gmean
from threadpoolctl import threadpool_limits


class Figures(NamedTuple):
    loss: float
    seconds: float


def read_options(description: str | None, models: Sequence[str], **flags: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of docs/league.md")
    parser.add_argument("--models", nargs="+", choices=models, default=list(models), help="all by default")
    parser.add_argument("--afresh", action="store_true", help="fit the peers now, to time them in this run")
    parser.add_argument("--skip", nargs="+", default=[], metavar="NAME", help="data sets to leave out")
    for name, meaning in flags.items():
        parser.add_argument("--" + name.replace("_", "-"), action="store_true", help=meaning)
    parser.add_argument("names", nargs="*", help="the data sets; all by default")
    return parser.parse_args()


def processor_seconds(work: Callable[[], Any]) -> float:
    """On one thread."""
    with threadpool_limits(1):
        start = time.process_time()
        work()
        return time.process_time() - start


def kept(peer: Callable[..., Figures], *arguments: Any, afresh: bool) -> Figures:
    """The peer's figures from bench/results. It is run if they are not there, or if asked."""
    cached = Memory(Path(__file__).with_name("results") / "peers", verbose=0).cache(peer)
    if afresh:
        cached.call(*arguments)
    return cached(*arguments)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(f"{c:.4f}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def print_figures(name: str, figures: dict[str, Figures]) -> None:
    print_row(name, *(f"{loss:.5g} ({seconds:.3g})" for loss, seconds in figures.values()))


def print_ratios(label: str, ratios: dict[str, float]) -> None:
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        mean = gmean(list(ratios.values()))
        print(f"{label}: geometric mean {mean:.4f} of {len(ratios)}, at most {ratios[worst]:.4f} ({worst})")
