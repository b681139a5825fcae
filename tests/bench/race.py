"""Builds and runs the race's three programs: rclink's, UCX's and the bare ring's."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from tempfile import NamedTemporaryFile

from programs import RELEASE, ROOT, Failure, output

SOURCES = ROOT / "tests" / "bench" / "rivals"
PLAIN = RELEASE.parent / "plain" / "examples"
UCX_TRANSPORTS = ("posix", "posix,cma")


@dataclass(frozen=True)
class Load:
    loop: str
    sizes: tuple[int, ...]
    variant: str | None = None
    is_on_tcp: bool = False

    def arguments(self, count: int) -> list[str]:
        variant = self.variant.split() if self.variant else []
        return [self.loop, ",".join(map(str, self.sizes)), str(count), *variant]

    def count(self, span: float) -> int:
        """About as many messages as take `span` seconds."""
        each = (150e-9 if self.loop == "ping" else 40e-9) + mean(self.sizes) / 10e9
        if self.is_on_tcp:
            each = (10e-6 if self.loop == "ping" else 4e-6) + mean(self.sizes) / 3e9
        return max(64, round(span / each))


@dataclass(frozen=True)
class Program:
    path: Path
    settings: tuple[tuple[str, str], ...] = ()

    def environment(self) -> dict[str, str]:
        """Nothing is tuned but what `settings` names."""
        prefixes = ("UCX_", "RCLINK_", "RACE_")
        clean = {name: text for name, text in os.environ.items() if not name.startswith(prefixes)}
        return clean | dict(self.settings)

    def time(self, cpus: list[int], span: float, load: Load) -> float:
        """The seconds that one message takes."""
        pinned = ["taskset", "-c", ",".join(map(str, cpus)), self.path]
        return float(output([*pinned, *load.arguments(load.count(span))], self.environment())) / 1e9

    def instructions(self, load: Load) -> float:
        """Those of one message. The difference of two runs leaves out the set-up."""
        count = 16_000
        # Each run makes two passes.
        return (self.total(load, 2 * count) - self.total(load, count)) / (2 * count)

    def total(self, load: Load, count: int) -> int:
        with NamedTemporaryFile("r") as profile:
            callgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile.name}"]
            output([*callgrind, self.path, *load.arguments(count)], self.environment())
            found = re.search(r"^summary: (\d+)", Path(profile.name).read_text(), re.MULTILINE)
        if not found:
            raise Failure("callgrind gave no total")
        return int(found[1])


def rclink(**settings: str) -> Program:
    return Program(PLAIN / "race", tuple(settings.items()))


def ucx() -> list[Program]:
    """One for each of its two set-ups."""
    return [Program(PLAIN / "race-ucx", (("UCX_TLS", names),)) for names in UCX_TRANSPORTS]


def ucx_on_tcp() -> Program:
    """On the loopback interface, which rclink's connection also crosses."""
    return Program(PLAIN / "race-ucx", (("UCX_TLS", "tcp"), ("UCX_NET_DEVICES", "lo")))


def ring() -> Program:
    return Program(PLAIN / "race-ring")


def build(ucx_prefix: Path) -> None:
    cargo = ["cargo", "build", "--profile", "plain", "-p", "rclink-tests", "--example", "race"]
    subprocess.run(cargo, cwd=ROOT, check=True)
    compiler = ["cc", "-O2", "-flto", SOURCES / "loops.c"]
    libraries = ucx_prefix / "lib"
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lucp", "-lucs"]
    headers = ["-isystem", ucx_prefix / "include"]
    output([*compiler, *headers, SOURCES / "ucx.c", *linking, "-o", ucx()[0].path])
    output([*compiler, "-march=native", SOURCES / "ring.c", "-o", ring().path])
