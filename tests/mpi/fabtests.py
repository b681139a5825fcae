"""Runs libfabric's unit and functional tests, each through the suite's own runner."""

import re
from functools import partial
from pathlib import Path

from . import debian, jobs
from .cache import Failure, piece, step
from .launchers import MPICH, Provider
from .report import Report, Result

SECONDS = 25
# These need connected or datagram endpoints, shared or scalable contexts, triggers or event queues.
EXCLUDED = re.compile(
    "msg$|e msg|dgram|fi_msg|cm_data|shared_ctx|scalable|shared_av|trigger|eq_test"
)


def build(prefix: Path) -> None:
    debian.unpack_source("libfabric", "trixie", prefix, "*/fabtests", "*/include/rdma")
    (prefix / "lib").mkdir()
    (prefix / "lib/libfabric.so").symlink_to(MPICH.prefix() / "lib/libfabric.so.1")
    source = prefix / "fabtests"
    options = [f"--prefix={prefix}", f"--with-libfabric={prefix}", "--disable-efa"]
    options += ["CFLAGS=-O0", "LDFLAGS=-Wl,--allow-shlib-undefined"]
    step("./autogen.sh", cwd=source)
    step("./configure", *options, cwd=source)
    step("make", "install", cwd=source)


def listed_tests(runner: Path) -> list[str]:
    lists = re.findall(
        r"^(?:unit|functional)_tests=\((.*?)^\)", runner.read_text(), re.MULTILINE | re.DOTALL
    )
    if len(lists) != 2:
        raise Failure(f"{runner} does not list its unit and functional tests as it used to")
    return re.findall(r'"(.+)"', "".join(lists))


def run_all(report: Report) -> None:
    runner = piece("fabtests", build) / "bin/runfabtests.sh"
    tests = listed_tests(runner)
    for test in tests:
        if not EXCLUDED.search(test):
            others = [each for each in tests if each != test]
            report.check(test, partial(run, runner, others), against_shm=True)


def run(runner: Path, others: list[str], provider: Provider) -> Result:
    """The runner cannot select a test, so this excludes all the others."""
    command = ["env", f"LD_LIBRARY_PATH={MPICH.prefix()}/lib", *provider.settings(), str(runner)]
    command += ["-p", str(runner.parent), "-t", "unit,functional", "-T", str(SECONDS), "-N", "-vvv"]
    command += ["-e", ",".join(f"^{each}$" for each in others), provider.name]
    outcome = jobs.run(command, 2 * SECONDS)
    output = re.sub(r"- name:.*\n.*\n  result: Excluded\n.*\n", "", outcome.output)
    results = re.findall(r"^  result: (\w+)", output, re.MULTILINE)
    fault = outcome.fault()
    if results != ["Pass"]:
        fault = f"the runner says {', '.join(results)}" if results else fault or "no result"
    return Result(outcome._replace(output=output), fault)
