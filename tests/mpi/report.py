"""Chooses the tests of a part, prints their results, and keeps the logs of those that fail."""

import re
import shutil
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from .cache import CACHE, TARGET
from .jobs import Outcome
from .launchers import MPICH, STOCK_SHM, Provider


class Result(NamedTuple):
    outcome: Outcome
    # This is None if the test passed.
    fault: str | None
    note: str = ""


Test = Callable[[Provider], Result]


class Report:
    """The results of one part."""

    def __init__(self, part: str, provider: Provider, only: re.Pattern[str]) -> None:
        self.part = part
        self.provider = provider
        self.only = only
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []
        self.notes: list[str] = []
        self.logs = TARGET / "mpi" / provider.name / part
        if self.logs.exists():
            shutil.rmtree(self.logs)

    def wants(self, name: str) -> bool:
        return self.only.search(name) is not None

    def check(self, name: str, test: Test, *, against_shm: bool = False) -> None:
        """Runs a test if it is wanted. With `against_shm`, it must pass only if stock shm does."""
        if not self.wants(name):
            return
        start = time.monotonic()
        result = test(self.provider)
        seconds = time.monotonic() - start
        if result.fault is None:
            verdict, detail = "passed", result.note
        else:
            detail = f"{result.fault}; see {self.keep_log(name, result.outcome)}"
            if against_shm and not self.passes_on_shm(name, test):
                verdict = "excused"
                detail = f"stock shm does not pass it either; {detail}"
                self.notes.append(f"excused {name}: {result.fault}")
            else:
                verdict = "FAILED"
                self.failures.append(f"{name}: {detail}")
        self.counts[verdict] += 1
        print(f"{self.part}: {verdict} {name} ({seconds:.1f} s) {detail}".rstrip(), flush=True)

    def passes_on_shm(self, name: str, test: Test) -> bool:
        """Only passes are cached, so that one timeout on a busy machine excuses nothing later."""
        stamp = CACHE / f"passed-on-shm-{MPICH.version}" / self.part / file_name(name)
        if not stamp.exists():
            result = test(STOCK_SHM)
            if result.fault is not None:
                self.keep_log(f"{name} on shm", result.outcome)
                return False
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.touch()
        return True

    def keep_log(self, name: str, outcome: Outcome) -> str:
        self.logs.mkdir(parents=True, exist_ok=True)
        path = self.logs / f"{file_name(name)}.log"
        path.write_text(f"$ {outcome.command}\n{outcome.output}", encoding="utf-8")
        return str(path)

    def summary(self) -> str:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in self.counts.items())
        lines = [f"{self.part}: {counts or 'no test ran'}", *self.notes]
        return "\n  ".join(lines + [f"FAILED {failure}" for failure in self.failures])


def file_name(name: str) -> str:
    return re.sub(r"[^\w.=-]+", "_", name)
