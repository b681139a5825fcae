"""Installs the two MPIs, compiles for them, and gives the commands that run them on a provider."""

import hashlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from .cache import SOURCES, conda, piece, step
from .jobs import Command


class Provider(NamedTuple):
    name: str
    # This is None for a provider that is built into libfabric.
    directory: Path | None = None

    def settings(self) -> list[str]:
        """The assignments, for `env`, that select this provider."""
        settings = [f"FI_PROVIDER={self.name}"]
        if self.directory:
            settings.append(f"FI_PROVIDER_PATH={self.directory}")
        if self.name == "tcp":
            # Stock tcp otherwise hangs at 200 unmatched messages.
            settings.append("FI_TCP_MAX_SAVED=200000")
        return settings


STOCK_SHM = Provider("shm")


class Mpi(ABC):
    name: str
    version: str

    def prefix(self) -> Path:
        return conda(self.name, self.version)

    @abstractmethod
    def launcher(self, provider: Provider) -> Command:
        """The start of a command, which `-n RANKS PROGRAM` completes."""

    def compile(self, name: str, *options: str) -> Path:
        """Compiles one of the C files in this directory, unless the cache has it."""
        source = SOURCES / f"{name}.c"
        text = source.read_bytes() + (SOURCES / "check.h").read_bytes()
        digest = hashlib.sha256(text + " ".join(options).encode()).hexdigest()[:12]

        def build(directory: Path) -> None:
            directory.mkdir()
            command: Command = [self.prefix() / "bin/mpicc", "-O2", "-Wall", "-Wextra", *options]
            step(*command, "-o", directory / name, source, env=SYSTEM_COMPILER)

        return piece(f"{name}-{self.name}-{self.version}-{digest}", build) / name


# conda-forge's wrappers otherwise call the compiler that they were built with.
SYSTEM_COMPILER = {"MPICH_CC": "gcc", "OMPI_CC": "gcc"}


class Mpich(Mpi):
    name = "mpich"
    version = "5.0.2"

    def launcher(self, provider: Provider) -> Command:
        return self.with_settings("MPIR_CVAR_CH4_NETMOD=ofi", *provider.settings())

    def ucx_launcher(self) -> Command:
        return self.with_settings("MPIR_CVAR_CH4_NETMOD=ucx", "UCX_TLS=self,sm")

    def with_settings(self, *settings: str) -> Command:
        prefix = self.prefix()
        # Without NOLOCAL, MPICH uses its own shared memory, and the provider carries nothing.
        environment = ["env", f"LD_LIBRARY_PATH={prefix}/lib", "MPIR_CVAR_NOLOCAL=1", *settings]
        return [*environment, prefix / "bin/mpiexec", "-hosts", "127.0.0.1"]


class OpenMpi(Mpi):
    name = "openmpi"
    version = "5.0.11"

    def launcher(self, provider: Provider) -> Command:
        prefix = self.prefix()
        parameters = {
            "mpi_yield_when_idle": "1",
            "pml": "cm",
            "mtl": "ofi",
            "opal_common_ofi_provider_include": provider.name,
            "btl": "self,ofi",
            # mpi4py's shared windows need `sm`, which `osc rdma` alone would leave out.
            "osc": "^ucx",
        }
        command: list[str | Path] = []
        if provider.name == "tcp":
            # Stock tcp has no atomics for the btl, and Open MPI wants it on more than `lo`.
            parameters |= {"btl": "self,tcp", "btl_tcp_if_include": "lo"}
            command += ["sh", "-ec", ADD_INTERFACE, "sh"]
        command += ["env", f"LD_LIBRARY_PATH={prefix}/lib", *provider.settings()]
        command += [prefix / "bin/mpirun", "--allow-run-as-root", "--oversubscribe"]
        command += ["--bind-to", "none"]
        for name, value in parameters.items():
            command += ["--mca", name, value]
        return command


ADD_INTERFACE = (
    "ip link add near type veth peer name far; ip address add 127.0.1.1/32 dev near; "
    'ip link set near up; ip link set far up; sleep 1; exec "$@"'
)
MPICH = Mpich()
OPEN_MPI = OpenMpi()
