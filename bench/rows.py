"""What is measured.

A new row is one entry in ROWS. A new baseline is a class with the members of `Contender`.
"""

from .bare import Memcpy, RawReads
from .compare import BANDWIDTH, LATENCY, RATE, Row, at_least, at_most
from .contenders import PingPong, Quiesce, WarmQuiesce, Workload
from .printing import GIB, MIB
from .ucx import WINDOWS, Ucx

UCX_LATENCY = [Ucx()]
UCX_STREAM = [Ucx(window) for window in WINDOWS]

# The counts make a run last about a tenth of a second, and longer in the guest.
# fmt: off
ROWS = [
    Row("shm-latency-8", Workload("shm", "latency", 8, 300_000),
        LATENCY, UCX_LATENCY, goal=at_most(1)),
    Row("shm-stream-8", Workload("shm", "stream", 8, 2_000_000),
        RATE, UCX_STREAM, goal=at_least(1.5)),
    Row("shm-stream-1M", Workload("shm", "stream", MIB, 1500),
        BANDWIDTH, UCX_STREAM, goal=at_least(2)),
    Row("shm-stream-1M-heap", Workload("shm", "stream", MIB, 1000, "heap"),
        BANDWIDTH, UCX_STREAM, goal=at_least(1.3)),
    Row("shm-stream-1M-cold", Workload("shm", "stream", MIB, 1024, working_set_bytes=GIB),
        BANDWIDTH, [Memcpy()], WarmQuiesce(), at_least(0.85)),
    Row("tcp-latency-8", Workload("tcp", "latency", 8, 10_000),
        LATENCY, UCX_LATENCY, goal=at_most(1)),
    Row("tcp-stream-8", Workload("tcp", "stream", 8, 50_000),
        RATE, UCX_STREAM, goal=at_least(20)),
    Row("tcp-stream-8-deep", Workload("tcp", "stream", 8, 50_000),
        RATE, UCX_STREAM, Quiesce(window=max(WINDOWS)), at_least(20)),
    Row("tcp-stream-1M", Workload("tcp", "stream", MIB, 400),
        BANDWIDTH, UCX_STREAM, goal=at_least(1.1)),
    Row("shm-rpc-64", Workload("shm", "rpc", 64, 200_000),
        LATENCY, [PingPong()], goal=at_most(1.4)),
    Row("tcp-rpc-64", Workload("tcp", "rpc", 64, 10_000),
        LATENCY, [PingPong()], goal=at_most(1.15)),
    Row("shm-fetch-add", Workload("shm", "fetch-add", 8, 200_000),
        LATENCY, [PingPong()], goal=at_most(1.3)),
    Row("tcp-fetch-add", Workload("tcp", "fetch-add", 8, 10_000),
        LATENCY, UCX_LATENCY, goal=at_most(1)),
    Row("rdma-latency-8", Workload("rdma", "latency", 8, 1000),
        LATENCY, UCX_LATENCY, goal=at_most(1.0)),
    Row("rdma-read-1M", Workload("rdma", "read", MIB, 40),
        BANDWIDTH, [RawReads()], goal=at_least(0.9)),
]
# fmt: on
