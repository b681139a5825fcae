"""Runs mpi4py's tests with two ranks: one job to a module, since a failure ends the job."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from . import jobs
from .cache import piece, step, unpack
from .jobs import Outcome
from .launchers import MPICH, Mpi, Provider
from .report import Report, Result

VERSION = "4.1.2"
RANKS = 2
SECONDS = 180
MODULES = [
    *(f"cco_{each}" for each in ("buf", "obj", "vec", "nb_buf", "nb_vec", "ngh_buf", "buf_inter")),
    *("comm", "comm_inter", "comm_topo", "request", "msgzero", "threads"),
    *(f"p2p_{each}" for each in ("buf", "obj", "buf_matched", "obj_matched", "buf_part")),
    *("rma", "rma_nb", "win", "util_pkl5", "util_sync"),
]
QUICK = ["cco_obj", "request", "msgzero", "threads", "p2p_obj", "p2p_buf_matched", "rma_nb", "win"]
# MPICH probes and then receives from any source in this test, and miscounts if those find different
# messages. That happens now and then over the stock providers too.
UNSTEADY = "testDistgraphcomm"
ATTEMPTS = 6


def build(venv: Path) -> None:
    pip, package = venv / "bin/pip", f"mpi4py=={VERSION}"
    step(sys.executable, "-m", "venv", venv)
    step(pip, "install", "--no-compile", package, "numpy")
    step(pip, "download", "--no-deps", "--no-binary", "mpi4py", "-d", venv, package)
    unpack(venv / f"mpi4py-{VERSION}.tar.gz", venv / "source", "*/test")


def run_all(mpi: Mpi, report: Report, modules: Sequence[str] = MODULES) -> None:
    totals: Counter[str] = Counter()
    for module in modules:
        report.check(f"test_{module}", partial(run, mpi, f"test_{module}", totals))
    if totals:
        report.notes.append(
            f"the modules that passed have {totals['ran']:,} tests, with {totals['skipped']} skips"
        )


def run(mpi: Mpi, module: str, totals: Counter[str], provider: Provider) -> Result:
    venv = piece(f"mpi4py-{VERSION}", build)
    command = [*mpi.launcher(provider), "-n", str(RANKS), venv / "bin/python"]
    command += [venv / "source/test/main.py", "--no-builddir", "-v", "-f", module]
    for attempt in range(1, ATTEMPTS + 1):
        outcome = jobs.run(command, SECONDS)
        if mpi is not MPICH or failed_tests(outcome) != {UNSTEADY}:
            break
        print(f"{module}: {UNSTEADY} failed in attempt {attempt} of {ATTEMPTS}", flush=True)
    ran = re.findall(r"Ran (\d+) tests? in", outcome.output)
    fault = ", ".join(sorted(failed_tests(outcome))) or outcome.fault()
    if not fault and (len(ran) != RANKS or "0" in ran):
        fault = "a rank did not run its tests"
    if fault:
        return Result(outcome, fault)
    skipped = max(map(int, re.findall(r"skipped=(\d+)", outcome.output)), default=0)
    totals.update(ran=int(ran[0]), skipped=skipped)
    return Result(outcome, None, f"{ran[0]} tests, with {skipped} skips")


def failed_tests(outcome: Outcome) -> set[str]:
    return set(re.findall(r"(?:FAIL|ERROR): (test\w+)", outcome.output))
