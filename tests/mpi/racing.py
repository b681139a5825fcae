"""Races a provider against libfabric's shm and UCX, on the same MPICH and two pinned ranks.

Virtual CPUs can move nearer and further apart, and every timing moves with them. So the three run
back to back, and a round in which the time of a cache line (the floor) has moved is dropped.
"""

import os
import re
from statistics import geometric_mean, median
from typing import NamedTuple

from . import jobs
from .cache import Failure
from .jobs import Command
from .launchers import MPICH, STOCK_SHM
from .report import Report

SIZES = [8, 64, 512, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20]
SECONDS = 60
ATTEMPTS = 4  # The rounds that are tried for each one that is wanted.
DRIFT = 1.25  # How far the floor may move within a round.
SHM_LIMIT = 1.0  # For each row.
UCX_LIMIT = 0.9  # For the geometric mean.


class Options(NamedTuple):
    rounds: int
    sizes: list[int]
    is_touching: bool


class Timing(NamedTuple):
    seconds: float
    floor_before: float
    floor_after: float


class Round(NamedTuple):
    ours: float
    shm: float
    ucx: float
    floor: float


class Race:
    def __init__(self, report: Report, options: Options) -> None:
        self.report = report
        self.options = options
        self.cpus = sorted(os.sched_getaffinity(0))[:2]
        if len(self.cpus) < 2:
            raise Failure("the race needs two CPUs")
        self.program = MPICH.compile("race")
        self.preload = MPICH.compile("no_yield", "-shared", "-fPIC")
        providers = (report.provider, STOCK_SHM)
        self.launchers = [*map(MPICH.launcher, providers), MPICH.ucx_launcher()]

    def time(self, launcher: Command, loop: str, size: int) -> Timing:
        def rank(cpu: int) -> Command:
            place = ["-n", "1", "taskset", "-c", str(cpu), "env", f"LD_PRELOAD={self.preload}"]
            data = "touch" if self.options.is_touching else "plain"
            return [*place, self.program, loop, str(size), data]

        outcome = jobs.run([*launcher, *rank(self.cpus[0]), ":", *rank(self.cpus[1])], SECONDS)
        found = re.search(r"race: (\S+) (\S+) (\S+)", outcome.output)
        if outcome.fault() or not found:
            log = self.report.keep_log(f"{loop}/{size}", outcome)
            raise Failure(f"{loop}/{size}: {outcome.fault() or 'no time was printed'}; see {log}")
        return Timing(*map(float, found.groups()))

    def steady_rounds(self, loop: str, size: int) -> list[Round]:
        kept: list[Round] = []
        for tried in range(ATTEMPTS * self.options.rounds):
            # The order alternates, so that none gains by going first.
            order = -1 if tried % 2 else 1
            timings = [self.time(each, loop, size) for each in self.launchers[::order]][::order]
            floors = [floor for each in timings for floor in (each.floor_before, each.floor_after)]
            if max(floors) <= min(floors) * DRIFT:
                ours, shm, ucx = (each.seconds for each in timings)
                kept.append(Round(ours, shm, ucx, median(floors)))
            if len(kept) == self.options.rounds:
                break
        return kept

    def row(self, *cells: str) -> None:
        line = f"| {' | '.join(cells)} |"
        print(line, flush=True)
        with (self.report.logs / "race.md").open("a", encoding="utf-8") as file:
            print(line, file=file)

    def judged(self, name: str, ratio: float, limit: float) -> str:
        """Returns a ratio, in bold if it is over its limit, which is also a failure."""
        if round(ratio, 2) <= limit:
            self.report.counts["passed"] += 1
            return f"{ratio:.2f}"
        self.report.counts["FAILED"] += 1
        self.report.failures.append(f"{name} is {ratio:.2f}, and its limit is {limit:.2f}")
        return f"**{ratio:.2f}**"

    def run(self) -> None:
        self.report.logs.mkdir(parents=True, exist_ok=True)
        titles = ["Loop", "Size", self.report.provider.name, "libfabric shm", "UCX"]
        titles += ["Over shm", "Over UCX", "Floor", "Rounds"]
        self.row(*titles)
        self.row(*["---"] * len(titles))
        over_shm, over_ucx = [], []
        for loop, size in ((each, n) for each in ("ping", "stream") for n in self.options.sizes):
            name = f"{loop}/{size}"
            if not self.report.wants(name):
                continue
            kept = self.steady_rounds(loop, size)
            if not kept:
                self.report.failures.append(f"{name}: no round had a steady floor")
                continue
            over_shm.append(median(each.ours / each.shm for each in kept))
            over_ucx.append(median(each.ours / each.ucx for each in kept))
            *times, floor = (f"{median(column) * 1e9:,.0f} ns" for column in zip(*kept))
            against_shm = self.judged(f"{name} over shm", over_shm[-1], SHM_LIMIT)
            ratios = [against_shm, f"{over_ucx[-1]:.2f}"]
            self.row(loop, size_name(size), *times, *ratios, floor, str(len(kept)))
        if over_ucx:
            mean = self.judged("the geometric mean over UCX", geometric_mean(over_ucx), UCX_LIMIT)
            self.row("Geometric mean", *[""] * 4, f"{geometric_mean(over_shm):.2f}", mean, "", "")


def size_name(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
