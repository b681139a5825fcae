"""Fetches Debian's packages from this machine's mirror, without changing the state of its apt."""

import tempfile
from pathlib import Path

from .cache import Failure, step, unpack

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def mirror() -> str:
    wanted = ["Origin: Debian", "Label: Debian", "Created-By: Packages"]
    addresses = step("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split()
    if not addresses:
        raise Failure("apt knows no mirror of Debian: it may need `apt-get update`")
    return addresses[0]


def private_apt(state: Path, kind: str, release: str) -> list[str]:
    """Returns an apt-get command that knows one release, and keeps its files in `state`."""
    (state / "sources.list").write_text(f"{kind} [signed-by={KEYRING}] {mirror()} {release} main\n")
    for name in ("parts", "lists/partial", "cache/archives/partial"):
        (state / name).mkdir(parents=True)
    settings = [
        f"Dir::Etc::SourceList={state}/sources.list",
        f"Dir::Etc::SourceParts={state}/parts",
        f"Dir::State::Lists={state}/lists",
        f"Dir::Cache={state}/cache",
        "Acquire::Languages=none",
    ]
    apt = ["apt-get", *(f"-o{setting}" for setting in settings)]
    step(*apt, "update", "--error-on=any")
    return apt


def unpack_source(package: str, release: str, directory: Path, *members: str) -> None:
    """Unpacks members of the upstream archive of a source package, without Debian's patches."""
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        apt = private_apt(state, "deb-src", release)
        step(*apt, "source", "--download-only", package, cwd=state)
        archives = [path for path in state.glob("*.orig.tar.*") if path.suffix != ".asc"]
        if len(archives) != 1:
            raise Failure(f"{release}'s {package} has {len(archives)} upstream archives")
        unpack(archives[0], directory, *members)


def unpack_binaries(packages: list[str], directory: Path) -> None:
    """Unpacks packages of this machine's release, and those they need that are not installed."""
    plan = step("apt-get", "--simulate", "--no-install-recommends", "install", *packages)
    missing = [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]
    with tempfile.TemporaryDirectory() as name:
        step("apt-get", "download", *sorted({*packages, *missing}), cwd=Path(name))
        for archive in Path(name).glob("*.deb"):
            step("dpkg", "-x", archive, directory)
