"""Reports what the cache's lookups and heartbeats cost Redis, for rosters of several sizes."""

import re

from .command import Parser, local_host, run_main
from .host import LOOPBACK, Host, Process, free_port, listener, output_of
from .printing import print_line

MEMBERS = (2, 32, 1000)
KEYS = 2000
# Redis times commands by the wall clock, so runs are short, and the least disturbed one counts.
ROUNDS = 10
# Redis counts the commands inside a script both by themselves and as part of the script.
COMMANDS = {"lookups": "mget|hmget|hgetall", "heartbeats": "eval|hgetall"}
LINE = "{:>7} {:>8} {:>16} {:>17} {:>19}"


def measure(load: Process, port: int, kind: str) -> tuple[float, float]:
    """Gives the microseconds of one request: in Redis's commands, and as its caller waits."""
    ask = ["redis-cli", "-h", LOOPBACK, "-p", str(port)]
    output_of([*ask, "CONFIG", "RESETSTAT"])
    load.tell(kind)
    waited_us = float(load.read_until(r" us\n").split()[0])
    figures = output_of([*ask, "INFO", "commandstats"])
    spent_us = re.findall(rf"^cmdstat_(?:{COMMANDS[kind]}):calls=\d+,usec=(\d+)", figures, re.M)
    return sum(map(int, spent_us)) / ROUNDS, waited_us


def report(host: Host, members: int, held: int, runs: int) -> None:
    port = free_port()
    redis = ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", ""]
    command = [str(host.program("quiesce-directory-load")), f"redis://{LOOPBACK}:{port}"]
    command += map(str, (members, KEYS, held, ROUNDS))
    with host.serve(redis, {}, lambda _: listener(port)), host.start_client(command, {}) as load:
        load.read_until(r"^ready\n")
        spent, waited = zip(*(measure(load, port, "lookups") for _ in range(runs)), strict=True)
        beats = [measure(load, port, "heartbeats")[0] for _ in range(runs)]
    print_line(LINE, members, held, *(f"{min(each):.0f}" for each in (spent, waited, beats)))


def main() -> None:
    options = Parser("bench.directory", __doc__, pairs=50).parse_args()
    with local_host(options) as host:
        print(f"\nLookups of {KEYS} keys, and heartbeats, in microseconds. Redis's times are from")
        print(f"INFO commandstats. Each is the best mean of {options.pairs} runs of {ROUNDS}.\n")
        headings = ("Lookup in Redis", "Lookup in caller", "Heartbeat in Redis")
        print_line(LINE, "Members", "Indexed", *headings)
        for held in (0, KEYS):
            for members in MEMBERS:
                report(host, members, held, options.pairs)


if __name__ == "__main__":
    run_main(main)
