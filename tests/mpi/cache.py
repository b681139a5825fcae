"""Keeps what is fetched and built outside the repository, one directory to a piece."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
ROOT = SOURCES.parents[1]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "rclink/mpi"
BUILD_SECONDS = 3600


class Failure(Exception):
    """A part cannot run, or cannot tell how its tests went."""


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Keeps two runners from building the same piece at once."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def piece(name: str, build: Callable[[Path], None]) -> Path:
    """Returns the directory of a piece, which `build` creates unless it has done so before.

    Installed files hold their own paths, so a piece cannot be built aside and then renamed. It gets
    a stamp when it is complete, and one that has no stamp is built again from nothing.
    """
    directory = CACHE / name
    stamp = directory / ".complete"
    with locked(name):
        if not stamp.exists():
            print(f"preparing {directory}", flush=True)
            if directory.exists():
                shutil.rmtree(directory)
            build(directory)
            stamp.touch()
    return directory


def step(*words: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Runs one command of a build at the lowest priority, and returns its standard output."""
    command = [str(word) for word in words]
    done = subprocess.run(
        ["nice", "-n", "19", *command],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=BUILD_SECONDS,
        check=False,
    )
    if done.returncode != 0:
        raise Failure(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def unpack(archive: Path, directory: Path, *members: str) -> None:
    """Unpacks an archive without its top directory. With `members`, it unpacks only those."""
    directory.mkdir(parents=True, exist_ok=True)
    options = ["--strip-components=1", "--no-same-owner", "--wildcards"]
    step("tar", "-xf", archive, "-C", directory, *options, *members)


def conda(package: str, version: str) -> Path:
    """Returns the prefix of a package of conda-forge's."""

    def build(prefix: Path) -> None:
        step(
            "micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", f"{package}={version}"
        )

    return piece(f"{package}-{version}", build)
