"""What encryption costs on TCP: against plain lanes, against OpenSSL alone, and in memory.

One server with a key takes both kinds. Lanes to loopback's own address are plain, and lanes to
another address of the same interface are encrypted.
"""

import json
import os
import secrets
import tempfile
from collections.abc import Callable
from functools import partial

from . import crowd
from .command import Parser, local_host, run_main
from .compare import BANDWIDTH, LATENCY, RATE, alternate, at_least, at_most, sum_up
from .host import ISOLATED, LOOPBACK, BenchError, Host, announced, output_of
from .printing import print_headings, print_result

OUTWARD = "192.0.2.1"
STREAM_COUNT = 300
PLAIN = "A plain lane"
IDLE_PEERS = crowd.Case(f"tcp://{OUTWARD}:0", None, 5000, 24)


def measure(host: Host, key_file: str, port: str, figure: str, *test: str, privacy: str) -> float:
    address = f"tcp://{OUTWARD if privacy == 'encrypted' else LOOPBACK}:{port}"
    command = [str(host.quiesce), "perf", "run", address, "--key-file", key_file, "--json", *test]
    report = json.loads(host.run_client(command, {}))
    if report["privacy"] != privacy:
        raise BenchError(f"the lane to {address} is {report['privacy']}, and not {privacy}")
    return float(report[figure])


def report_speed(host: Host, key_file: str, port: str, pairs: int) -> None:
    def both(figure: str, test: str, size: str, count: int) -> list[Callable[[], float]]:
        options = ("--test", test, "--size", size, "--count", str(count))
        run = partial(measure, host, key_file, port, figure, *options)
        return [partial(run, privacy="encrypted"), partial(run, privacy="local")]

    def bare() -> float:
        program = host.program("quiesce-bare-tls")
        return float(output_of([program, host.server_core, host.client_core, STREAM_COUNT]))

    print_headings(f"Encrypted TCP, in {pairs} pairs.")
    times = alternate(both("mean_us", "latency", "8", 5000), pairs)
    print_result("8 B one way", LATENCY, sum_up(PLAIN, *times), at_most(1.25))
    rates = alternate(both("ops_per_s", "stream", "8", 200_000), pairs)
    print_result("8 B stream", RATE, sum_up(PLAIN, *([r / 1e6 for r in each] for each in rates)))
    ours, plain, alone = alternate([*both("mib_per_s", "stream", "1M", STREAM_COUNT), bare], pairs)
    print_result("1 MiB stream", BANDWIDTH, sum_up(PLAIN, ours, plain))
    print_result("1 MiB stream", BANDWIDTH, sum_up("OpenSSL alone", ours, alone), at_least(0.9))


def main() -> None:
    options = Parser("bench.tls", __doc__, pairs=21).parse_args()
    with local_host(options) as host, tempfile.NamedTemporaryFile("w") as key:
        if ISOLATED not in os.environ:
            raise BenchError("this adds an address to loopback, so it needs a namespace")
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        output_of(["ip", "address", "add", OUTWARD, "dev", "lo"])
        print(secrets.token_hex(32), file=key, flush=True)
        serve = [str(host.quiesce), "perf", "serve", "tcp://0.0.0.0:0", "--key-file", key.name]
        with host.serve(serve, {}, announced) as address:
            report_speed(host, key.name, address.rpartition(":")[2], options.pairs)
        os.environ |= {"QUIESCE_KEY_FILE": key.name, "QUIESCE_ENCRYPTION": "required"}
        crowd.report_memory(host.program("quiesce-crowd"), {"tls": IDLE_PEERS})


if __name__ == "__main__":
    run_main(main)
