"""Runs this directory's C programs: on one host, between network namespaces, and over verbs."""

import os
import re
import shlex
import subprocess
import tempfile
from functools import partial

from . import jobs, traffic
from .cache import ROOT, SOURCES
from .jobs import Command, Outcome
from .launchers import MPICH, OPEN_MPI, Mpi, Provider
from .report import Report, Result

SECONDS = 60
KILLED_SECONDS = 30
GUEST_SECONDS = 400
CHECKED = ("collective", "point_to_point")


def on_one_host(report: Report, mpis: tuple[Mpi, ...] = (MPICH, OPEN_MPI)) -> None:
    for mpi in mpis:
        for program, ranks in [*((each, n) for each in CHECKED for n in (2, 4)), ("flood", 2)]:
            report.check(f"{mpi.name}/{program}/{ranks}", partial(run, mpi, program, ranks))
        report.check(f"{mpi.name}/killed/3", partial(run_killed, mpi))


def between_namespaces(report: Report) -> None:
    for program in CHECKED:
        report.check(f"mpich/{program}/2+2", partial(run_apart, program))


def in_guest(report: Report) -> None:
    for program in CHECKED:
        report.check(f"mpich/{program}/2", partial(run_in_guest, program))


def judge(outcome: Outcome, provider: Provider, ranks: int, backends: set[str]) -> Result:
    fault = outcome.fault()
    if not fault and f"all {ranks} ranks passed" not in outcome.output:
        fault = "the program did not report a pass"
    return Result(outcome, fault or traffic.fault(provider, outcome.output, ranks, backends))


def run(mpi: Mpi, program: str, ranks: int, provider: Provider) -> Result:
    command: Command = [*mpi.launcher(provider), "-n", str(ranks), mpi.compile(program)]
    return judge(jobs.run([*traffic.LOGGING, *command], SECONDS), provider, ranks, {"shm"})


def run_killed(mpi: Mpi, provider: Provider) -> Result:
    outcome = jobs.run([*mpi.launcher(provider), "-n", "3", mpi.compile("killed")], KILLED_SECONDS)
    # MPICH leaves a file of its own for each rank, whichever provider it uses.
    left = re.findall(r"left behind: (?!/dev/shm/mpich_shm_)(.*)", outcome.output)
    fault = None
    if outcome.status is None:
        fault = "timed out"
    elif "rank 1 is being killed" not in outcome.output:
        fault = "the job ended before the rank was killed"
    elif outcome.status == 0:
        fault = "the job ended without an error"
    elif left:
        fault = f"it left {', '.join(left)}"
    return Result(outcome, fault)


def run_apart(program: str, provider: Provider) -> Result:
    """Puts two ranks in each namespace, so that one job needs both shared memory and TCP.

    MPICH's ranks reach their launcher through an inherited socket, which works from any namespace.
    """

    def place(interface: str) -> Command:
        settings = [f"FI_RCLINK_IFACE={interface}", f"FI_TCP_IFACE={interface}"]
        return ["env", *settings, MPICH.compile(program)]

    command = [SOURCES / "two-networks.sh", *traffic.LOGGING, *MPICH.launcher(provider)]
    command += ["-n", "2", *place("near"), ":"]
    command += ["-n", "2", "nsenter", "--net=/run/netns/far", *place("far")]
    return judge(jobs.run(command, SECONDS), provider, 4, {"shm", "tcp"})


def run_in_guest(program: str, provider: Provider) -> Result:
    """The guest has no network card and keeps its own time limit, so it needs no namespaces."""
    command = [ROOT / "tools/softroce-run", *traffic.LOGGING, "FI_RCLINK_DEVICES=verbs"]
    command += [*MPICH.launcher(provider), "-n", "2", MPICH.compile(program)]
    words = [str(word) for word in command]
    defaults = {"SOFTROCE_KERNEL": "linux-image-6.12-amd64", "SOFTROCE_TIMEOUT": str(GUEST_SECONDS)}
    with tempfile.TemporaryDirectory() as directory:
        done = subprocess.run(
            ["setpriv", "--pdeathsig", "TERM", *words],
            cwd=directory,
            env={**defaults, **os.environ},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
    status = None if done.returncode == 124 else done.returncode
    return judge(Outcome(shlex.join(words), status, done.stdout), provider, 2, {"verbs"})
