"""Runs other projects' programs on the provider named by QUIESCE_PROVIDER."""

import os
import re
import subprocess
from pathlib import Path

from cli_harness import Process, ProgramTest

from bench.mpi import Mpi

JOB_GUARD_S = 280
WINDOWS = Path(__file__).resolve().parent / "mpi" / "windows.c"
HPCC_INPUT = """\
These two lines are ignored.

HPL.out
8     output to that file
1     problem
256   order of the matrix
1     block size
32
0     row-major ranks
1     grid
2
2
16.0  threshold of the residual
1     panel factorisation
2
1     stopping size
4
1     count of panels in recursion
2
1     recursive factorisation
1
1     broadcast
1
1     look-ahead depth
1
2     mixed swapping
64    swapping threshold
0     L1 transposed
0     U transposed
1     equilibration
8     alignment
This line is ignored.
0     further sizes for PTRANS
0
0     further block sizes for PTRANS
0
"""
# Debian's own settings would bypass libfabric without a word.
MPI_SETTINGS = {
    "pml": "cm",
    "mtl": "ofi",
    "btl": "self",
    "osc": "pt2pt",
    "mtl_ofi_provider_include": "quiesce",
    "mpi_yield_when_idle": "1",
    "oob_tcp_if_include": "lo",
    "plm": "isolated",
}


class FabricTest(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        self.environment = {k: v for k, v in self.environment.items() if not k.startswith("FI_")}
        self.environment["FI_PROVIDER_PATH"] = str(Path(os.environ["QUIESCE_PROVIDER"]).parent)
        self.environment["FI_PROVIDER"] = "quiesce"

    def set_parameters(self, **parameters: object) -> None:
        self.environment |= {f"FI_QUIESCE_{k.upper()}": str(v) for k, v in parameters.items()}

    def launch(self, *words: object) -> Process:
        process = self.enterContext(
            subprocess.Popen(
                [str(word) for word in words],
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        )
        # Unlike a kill, this lets mpirun end its ranks.
        self.addCleanup(process.terminate)
        return process

    def output(self, process: Process, succeeds: bool = True) -> str:
        text = process.communicate(timeout=JOB_GUARD_S)[0].decode(errors="replace")
        self.assertEqual(process.returncode == 0, succeeds, text[-4000:])
        return text

    def run_job(self, ranks: int, transport: str, *words: object) -> str:
        """Also checks that the job's traffic took that transport, and no other."""
        self.environment |= {f"OMPI_MCA_{name}": value for name, value in MPI_SETTINGS.items()}
        self.environment |= {"FI_LOG_LEVEL": "info", "FI_LOG_PROV": "quiesce"}
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        text = self.output(self.launch(*mpirun, "-np", ranks, *words))
        self.check_lanes(text, {transport})
        return text

    def check_lanes(self, log: str, transports: set[str]) -> None:
        lanes = re.findall(r"a lane with (\w+):\S+ is up", log)
        self.assertEqual(set(lanes), transports, log[-4000:])

    def start_windows(self, mpi: Mpi, prefixes: list[list[str]]) -> Process:
        """Each rank has a prefix for its command."""
        program = mpi.compile(WINDOWS, self.folder)
        self.environment |= {**mpi.on_provider, "FI_LOG_LEVEL": "info", "FI_LOG_PROV": "quiesce"}
        ranks = [word for prefix in prefixes for word in (":", "-n", 1, *prefix, program)]
        return self.launch(*mpi.command(), *ranks[1:])

    def check_windows(self, mpi: Mpi, transports: set[str], prefixes: list[list[str]]) -> None:
        text = self.output(self.start_windows(mpi, prefixes))
        self.assertEqual(text.count(" is right"), len(prefixes), text[-4000:])
        self.check_lanes(text, transports)

    def check_hpcc(self, transport: str, *prefix: str) -> None:
        (self.folder / "hpccinf.txt").write_text(HPCC_INPUT)
        self.run_job(4, transport, *prefix, "hpcc")
        report = (self.folder / "hpccoutf.txt").read_text()
        for line in ("Success=1", "CommWorldProcs=4", "HPL_N=256", "MPIRandomAccess_Errors=0"):
            self.assertIn(line, report.splitlines())
        self.assertNotIn("FAILED", report)

    def check_netpipe(self, transport: str) -> None:
        text = self.run_job(2, transport, "NPopenmpi", "-i", "-n", 5, "-u", 4 << 20)
        self.assertEqual(text.count("Integrity check passed"), 40, text[-4000:])
