"""Builds, finds and runs the programs of the comparison. Times are in seconds."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
PATIENCE = 60


class Failure(Exception):
    """A program is missing, or has failed."""


class Work(NamedTuple):
    test: str
    size: int

    @property
    def is_latency(self):
        return self.test.endswith("_lat")

    def iterations(self, span):
        """About as many as last for `span`."""
        each = (150e-9 if self.is_latency else 30e-9) + self.size / 12e9
        return max(20, round(span / each / (2 if self.is_latency else 1)))

    def options(self, iterations):
        """These mean the same to both programs."""
        return ["-t", self.test, "-s", self.size, "-n", iterations, "-w", iterations // 10]


def build():
    for target in (["-p", "rclink-cli"], ["-p", "rclink-tests", "--example", "floor"]):
        subprocess.run(["cargo", "build", "--release", *target], cwd=ROOT, check=True)


def find_ucx():
    """The directory of UCX 1.22's programs, which are installed if UCX_PREFIX is not set."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = Path(os.environ.get("UCX_PREFIX") or cache / "rclink" / "ucx-1.22")
    if not (prefix / "bin" / "ucx_perftest").exists():
        if os.environ.get("UCX_PREFIX"):
            raise Failure(f"UCX_PREFIX is {prefix}, which has no bin/ucx_perftest")
        if not shutil.which("micromamba"):
            raise Failure("set UCX_PREFIX to an installation of UCX 1.22, or install micromamba")
        create = ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "ucx=1.22"]
        subprocess.run(create, check=True)
    version = output([prefix / "bin" / "ucx_info", "-v"]).splitlines()[0]
    if " 1.22." not in version:
        raise Failure(f"{prefix} is not UCX 1.22: {version}")
    return prefix / "bin"


def output(command, env=None):
    command = list(map(str, command))
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    if done.returncode != 0:
        raise Failure(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def line_floor(cpus):
    return float(output([RELEASE / "examples" / "floor", "line", *cpus])) * 1e-9


def rclink(cpus, work, iterations):
    """The mean time of a message."""
    options = work.options(iterations) + ["--json"]
    report = client_output([RELEASE / "rclink", "perf", "-b", "shm"], options, cpus)
    return 1 / json.loads(report)["msg_per_s"]


def ucx(directory, cpus, work, iterations):
    """The mean time of a message."""
    options = work.options(iterations) + ["-f", "-v", "-x", "posix", "-d", "memory"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("UCX_")}
    env["UCX_TLS"] = "posix,cma,self"
    report = client_output([directory / "ucx_perftest"], options, cpus, env)
    titles, *_, values = [line.split(",") for line in report.splitlines() if line.count(",") > 5]
    return 1 / float(values[titles.index("overall_mr")])


def client_output(program, options, cpus, env=None):
    """Runs a server and its client, each on its own CPU."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [*options, "-p", port]
    with serving([*program, *options, "-c", cpus[0]], port, env):
        return output([*program, "127.0.0.1", *options, "-c", cpus[1]], env)


@contextlib.contextmanager
def serving(command, port, env):
    command, deadline = list(map(str, command)), time.monotonic() + PATIENCE
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=env, **pipes) as server:
        try:
            while not is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    server.kill()
                    raise Failure(f"{' '.join(command)} did not listen:\n{server.stdout.read()}")
                time.sleep(0.002)
            yield
            said, _ = server.communicate(timeout=PATIENCE)
            if server.returncode != 0:
                raise Failure(f"{' '.join(command)} failed:\n{said}")
        finally:
            server.kill()


def is_listening(port):
    """Asks the kernel, since ucx_perftest would take a trial connection for its client."""
    sockets = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(fields[1].endswith(f":{port:04X}") and fields[3] == "0A" for fields in sockets)
