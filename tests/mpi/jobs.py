"""Runs one job in namespaces of its own, under a time limit."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .cache import SOURCES

Command = Sequence[str | Path]


class Outcome(NamedTuple):
    command: str
    # This is None if the job reached its time limit.
    status: int | None
    output: str

    def fault(self) -> str | None:
        """Says why the job did not end well, if it did not."""
        if self.status is None:
            return "timed out"
        return f"exit status {self.status}" if self.status else None


def run(command: Command, seconds: float, cwd: Path | None = None) -> Outcome:
    """Runs a command with an empty TMPDIR and, without `cwd`, in an empty directory."""
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory(prefix="mpi-") as name:
        temporary, work, log = (Path(name, each) for each in ("tmp", "work", "log"))
        temporary.mkdir()
        work.mkdir()
        with log.open("ab") as file:
            try:
                status = subprocess.run(
                    [str(SOURCES / "isolate.sh"), *words],
                    cwd=cwd or work,
                    env={**os.environ, "TMPDIR": str(temporary)},
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    timeout=seconds,
                    check=False,
                ).returncode
            except subprocess.TimeoutExpired:
                status = None
        return Outcome(shlex.join(words), status, log.read_text(errors="replace"))
