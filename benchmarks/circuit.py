"""Score the circuit's profiles on a labelled corpus.

Usage: python -m benchmarks.circuit CORPUS... [--cross-validate]

A corpus is in the format of `acp-sidecar replay`, and each run also has `source`, `label` and `loop_start`.
"""

import argparse
import itertools
import statistics
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Literal, NamedTuple

from sidecar.base.errors import SidecarError
from sidecar.cli.records.replay import recorded_runs
from sidecar.cli.tables import table
from sidecar.config.reading import validated
from sidecar.progress.settings import CircuitSettings
from sidecar.progress.trajectories import Replayed, Run, replay

FALSE_STOPS_ALLOWED = 0.004
HEADINGS = ["", "healthy stopped", "loops caught", "early", "median delay"]


class Labelled(Run):
    source: str
    label: Literal["healthy", "looped"]
    loop_start: int | None = None


class Score(NamedTuple):
    healthy: int
    false: int
    looped: int
    early: int
    delays: list[int]

    def cells(self) -> list[str]:
        delay = f"{statistics.median(self.delays):g}" if self.delays else "-"
        return [share(self.false, self.healthy), share(len(self.delays), self.looped), str(self.early), delay]


def share(part: int, whole: int) -> str:
    return f"{part}/{whole} ({part / whole:.1%})" if whole else "-"


def stops(runs: Sequence[Labelled], settings: CircuitSettings) -> list[int | None]:
    return [replay(run, settings).stop_step for run in runs]


def score(results: Iterable[tuple[Labelled, int | None]]) -> Score:
    """A loop is caught by a stop at or after its start."""
    every = list(results)
    healthy = [stop for run, stop in every if run.label == "healthy"]
    delays = [stop - (run.loop_start or 0) for run, stop in every if run.label == "looped" and stop is not None]
    timely = [delay for delay in delays if delay >= 0]
    false = sum(stop is not None for stop in healthy)
    return Score(len(healthy), false, len(every) - len(healthy), len(delays) - len(timely), timely)


def requests_to_finish(results: Iterable[tuple[Labelled, Replayed]]) -> str:
    """Who gets the warning of `files_unchanged`."""
    every = list(results)
    healthy = [result.asked_step is not None for run, result in every if run.label == "healthy"]
    lines = [f"Asked to finish: {share(sum(healthy), len(healthy))} of the healthy runs"]
    for run, result in every:
        if run.label == "looped" and result.asked_step is not None:
            lines.append(f"  {run.id}: {result.asked_step - (run.loop_start or 0)} steps after its loop began")
    return "\n".join(lines)


def cross_validate(runs: list[Labelled]) -> list[list[str]]:
    """Leave one source out: choose thresholds on the others, and score them on it."""
    grid = [
        CircuitSettings(
            stale_steps=short - 1, stale_window=short, stale_long_steps=long, stale_in_a_row=row, same_result=same
        )
        for short, long, (row, same) in itertools.product((8, 9, 10), (16, 18, 20), ((12, 12), (14, 14), (16, 16)))
    ]
    with ProcessPoolExecutor() as workers:
        trials = [list(zip(runs, each, strict=True)) for each in workers.map(partial(stops, runs), grid)]

    def merit(result_of_probe: list[tuple[Labelled, int | None]], left_out: str) -> tuple[bool, int, int, int]:
        got = score(pair for pair in result_of_probe if pair[0].source != left_out)
        return got.false <= FALSE_STOPS_ALLOWED * got.healthy, len(got.delays), -got.false, -sum(got.delays)

    rows, pooled = [], []
    for source in sorted({run.source for run in runs}):
        unseen = [pair for pair in max(trials, key=partial(merit, left_out=source)) if pair[0].source == source]
        rows.append([f"without {source}", *score(unseen).cells()])
        pooled += unseen
    return [*rows, ["cross-validated", *score(pooled).cells()]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--cross-validate", action="store_true", help="takes a few minutes")
    args = parser.parse_args()
    for file in args.corpus:
        runs = [validated(Labelled, value, where) for where, value in recorded_runs(file)]
        balanced = [(run, replay(run, CircuitSettings())) for run in runs]
        strict = zip(runs, stops(runs, CircuitSettings(profile="strict")), strict=True)
        rows = [
            ["balanced", *score((run, result.stop_step) for run, result in balanced).cells()],
            ["strict", *score(strict).cells()],
        ]
        print(file, table(HEADINGS, rows + (cross_validate(runs) if args.cross_validate else [])), sep="\n")
        print(requests_to_finish(balanced))


if __name__ == "__main__":
    try:
        main()
    except SidecarError as error:
        sys.exit(str(error))
