"""Runs the melt example of Debian's LAMMPS on Open MPI 5, and checks its last step."""

import re
from functools import partial
from pathlib import Path

from . import debian, jobs, traffic
from .cache import piece
from .launchers import OPEN_MPI, Provider
from .report import Report, Result

SECONDS = 120
# The temperature and the total energy at step 250.
EXPECTED = ("1.6645597", "-2.2812174")


def build(root: Path) -> None:
    debian.unpack_binaries(["lammps", "lammps-examples"], root)


def run_all(report: Report) -> None:
    for ranks in (1, 4):
        report.check(f"melt/{ranks}", partial(run, ranks))


def run(ranks: int, provider: Provider) -> Result:
    root = piece("lammps", build)
    # Open MPI 5 comes first, so that it takes the place of Debian's Open MPI 4.
    libraries = [OPEN_MPI.prefix() / "lib", root / "usr/lib", *root.glob("usr/lib/*-linux-gnu")]
    command = [*traffic.LOGGING, *OPEN_MPI.launcher(provider), "-n", str(ranks)]
    command += ["env", f"LD_LIBRARY_PATH={':'.join(map(str, libraries))}", root / "usr/bin/lmp"]
    command += ["-in", root / "usr/share/lammps/examples/melt/in.melt", "-log", "none"]
    outcome = jobs.run(command, SECONDS)
    # The columns are Step, Temp, E_pair, E_mol, TotEng and Press.
    values = re.findall(r"^ *250 +(\S+) +\S+ +\S+ +(\S+)", outcome.output, re.MULTILINE)
    fault = outcome.fault()
    if not fault and values != [EXPECTED]:
        fault = f"step 250 has Temp and TotEng {values}, and not {EXPECTED}"
    if not fault and f" on {ranks} procs " not in outcome.output:
        fault = f"it did not run as one job of {ranks} ranks"
    return Result(outcome, fault or traffic.fault(provider, outcome.output, ranks, {"shm"}))
