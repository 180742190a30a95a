"""MPICH 5 and Open MPI 5, with the settings that docs/libfabric.md gives for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .host import ROOT, output_of


@dataclass(frozen=True)
class Mpi:
    tool: str
    launcher: Sequence[str]
    on_provider: Mapping[str, str]

    @cached_property
    def folder(self) -> Path:
        """Fetches it the first time, which needs a network."""
        return Path(output_of([ROOT / "scripts" / "find-tool", self.tool], timeout_s=600).strip())

    def compile(self, source: Path, folder: Path) -> Path:
        program = folder / source.stem
        compiler = ["env", "MPICH_CC=cc", "OMPI_CC=cc", self.folder / "bin" / "mpicc"]
        output_of([*compiler, "-O2", source, "-o", program, f"-Wl,-rpath,{self.folder}/lib"])
        return program

    def command(self) -> list[str]:
        return [str(self.folder / "bin" / self.launcher[0]), *self.launcher[1:]]


MPICH = Mpi(
    "mpich",
    ["mpiexec", "-launcher", "fork", "-hosts", "localhost"],
    {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "quiesce"},
)
OPEN_MPI = Mpi(
    "openmpi",
    ["mpirun", "--allow-run-as-root", "--oversubscribe"],
    {
        "OMPI_MCA_pml": "cm",
        "OMPI_MCA_mtl": "ofi",
        "OMPI_MCA_btl": "self,ofi",
        "OMPI_MCA_osc": "rdma",
        "OMPI_MCA_opal_common_ofi_provider_include": "quiesce",
        "FI_PROVIDER": "quiesce",
    },
)
