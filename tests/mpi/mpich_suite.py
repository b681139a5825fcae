"""Runs the tests that come with the source of Debian 12's MPICH, on conda-forge's MPICH."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from . import debian, jobs
from .cache import locked, piece, step
from .launchers import MPICH, SYSTEM_COMPILER, Provider
from .report import Report, Result

# The tests crawl with more ranks than cores, so this is the most that each directory is given.
MOST_RANKS = {"pt2pt": 4, "comm": 2, "rma": 2}
SECONDS = 30
# A test that names a time limit of its own gets this one.
LONG_SECONDS = 90


class Entry(NamedTuple):
    """A line of a `testlist`."""

    program: Path
    ranks: int
    options: list[str]

    def values(self, key: str) -> list[str]:
        return [each.partition("=")[2] for each in self.options if each.startswith(f"{key}=")]

    def name(self) -> str:
        place = f"{self.program.parent.name}/{self.program.name}/{self.ranks}"
        return " ".join([place, *self.values("arg"), *self.values("env")])


def build(source: Path) -> None:
    prefix, tests = MPICH.prefix(), source / "test/mpi"
    debian.unpack_source("mpich", "bookworm", source, "*/test/mpi")
    options = [f"--disable-{each}" for each in ("fortran", "cxx", "perftest", "dtpools")]
    options += [f"--with-mpi={prefix}", "CFLAGS=-O0", f"LDFLAGS=-Wl,-rpath,{prefix}/lib"]
    step("./configure", *options, cwd=tests, env=SYSTEM_COMPILER)
    for library in ("dtpools", "util"):
        step("make", "-C", tests / library, env=SYSTEM_COMPILER)


def build_program(program: Path) -> None:
    stamp = program.with_name(f"{program.name}.complete")
    with locked("mpich-tests"):
        if not stamp.exists():
            program.unlink(missing_ok=True)
            step("make", "-C", program.parent, program.name, env=SYSTEM_COMPILER)
            stamp.touch()


def entries() -> Iterator[Entry]:
    """Leaves out the tests that MPICH expects to fail, and one that needs 6.5 GB of memory."""
    tests = piece("mpich-tests", build) / "test/mpi"
    for directory, most_ranks in MOST_RANKS.items():
        for line in (tests / directory / "testlist").read_text().splitlines():
            if words := line.partition("#")[0].split():
                entry = Entry(tests / directory / words[0], int(words[1]), words[2:])
                if entry.ranks <= most_ranks and not (entry.values("xfail") or entry.values("mem")):
                    yield entry


def run_all(report: Report) -> None:
    for entry in entries():
        if report.wants(entry.name()):
            build_program(entry.program)
            report.check(entry.name(), partial(run, entry), against_shm=True)


def run(entry: Entry, provider: Provider) -> Result:
    command = ["env", *entry.values("env"), *MPICH.launcher(provider), "-n", str(entry.ranks)]
    command += [entry.program, *entry.values("arg")]
    outcome = jobs.run(command, LONG_SECONDS if entry.values("timeLimit") else SECONDS)
    fault = outcome.fault()
    if not fault and "No Errors" not in outcome.output:
        fault = 'it did not print "No Errors"'
    return Result(outcome, fault)
