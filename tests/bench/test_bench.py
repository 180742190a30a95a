"""The benchmark's arithmetic, on runs whose results are scripted, and its hold on real ones."""

import os
import unittest
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

from bench.bare import parse_read_report
from bench.compare import (
    LATENCY,
    Comparison,
    Row,
    at_least,
    at_most,
    compare,
    fastest,
    median_interval,
)
from bench.contenders import JSON_LINE, Figures, Quiesce, Workload, parse_report
from bench.counts import own_instructions
from bench.host import GUEST, BenchError, Host, isolate
from bench.hosts import summarise_contract
from bench.plot import Mark, draw
from bench.sweep import Point, sizes_for, ucx_settings
from bench.ucx import parse_ucx_report


class Scripted:
    def __init__(self, label, latencies_us, order):
        self.label, self.latencies_us, self.order = label, iter(latencies_us), order

    def measure(self, host, workload):
        self.order.append(self.label)
        return Figures(mean_us=next(self.latencies_us), ops_per_s=0)


class Bench(unittest.TestCase):
    def test_interval_takes_the_ranks_of_the_sign_test(self):
        for count, ranks in [(1, None), (5, None), (6, (1, 6)), (9, (2, 8)), (31, (10, 22))]:
            self.assertEqual(median_interval(range(count, 0, -1)), ranks)

    def test_pairs_alternate_against_the_best_baseline(self):
        order = []
        subject = Scripted("q", [1, 30, 8], order)
        slow = Scripted("s", [9, 1, 9], order)
        fast = Scripted("f", [5, 5, 5, 2, 10, 40], order)
        row = Row("row", Workload("shm", "latency", 8, 1), LATENCY, [slow, fast], subject)
        result = compare(None, row, pairs=3)
        self.assertEqual("".join(order), "sfsfsf" + "qf" + "fq" + "qf")
        self.assertEqual((result.subject_median, result.baseline_median), (8, 10))
        self.assertEqual(result.ratio, 0.5)

    def test_a_lucky_first_trial_does_not_pick_the_baseline(self):
        speeds = {"lucky": [9, 1], "steady": [7, 7], "slow": [2], "slower": [1]}
        self.assertEqual(fastest(list(speeds), lambda name: speeds[name].pop(0), 1), "steady")

    def test_only_a_goal_near_one_holds_by_its_interval(self):
        for goal, ratio, interval, holds in [
            (at_most(1), 1.05, (0.99, 1.2), True),
            (at_most(1), 1.05, (1.01, 1.2), False),
            (at_most(1), 1.05, None, False),
            (at_least(0.9), 0.85, (0.8, 0.9), True),
            (at_least(2), 1.9, (1.8, 2.5), False),
            (at_least(2), 2.1, (1.8, 2.5), True),
        ]:
            self.assertEqual(goal.holds(Comparison("", 1, 1, ratio, interval)), holds)

    def test_sweep_straddles_the_threshold_and_flags_whole_intervals(self):
        self.assertLessEqual({8, 3000, 3001, 64 << 20}, set(sizes_for("shm", 3000)))
        for high, is_slow in [(0.89, True), (0.9, False), (None, False)]:
            self.assertEqual(Point("", "", 8, 1, 1, 0.5, 0.4, high, "").is_slow, is_slow)

    def test_sweep_forces_a_protocol_on_ucx_unless_told_not_to(self):
        for may_force, expected in [(True, {"", "eager", "rendezvous"}), (False, {""})]:
            settings = ucx_settings("stream", 16384, may_force)
            self.assertEqual({one.protocol for one in settings}, expected)

    def test_guest_is_fetched_before_the_network_is_left(self):
        with (
            mock.patch.dict(os.environ, clear=True),
            mock.patch("bench.host.GUEST_ADDRESS", None),
            mock.patch("subprocess.run", return_value=mock.Mock(returncode=1)) as run,
        ):
            self.assertFalse(isolate(needs_guest=True))
        programs = [call.args[0][0] for call in run.call_args_list]
        self.assertEqual(programs[:2], [GUEST.with_name("prepare"), "unshare"])

    def test_plot_spaces_doublings_evenly_and_keeps_names_as_text(self):
        marks = [Mark(8 << step, 2**step, None) for step in range(3)]
        plot = ElementTree.fromstring(draw({"stream": {"<a&b>": marks}}, 0.9))
        first, second, third = (float(dot.get("cy")) for dot in plot.iterfind("{*}circle"))
        self.assertGreater(first, second)
        self.assertAlmostEqual(first - second, second - third, delta=0.2)
        self.assertIn("<a&b>", list(plot.itertext()))

    def test_instructions_are_the_librarys_own(self):
        profile = "ob=/lib.so\nfn=send\n0 5\ncob=/libc\ncfn=copy\ncalls=1 0\n0 100\n0 2\n"
        self.assertEqual(own_instructions(profile + "ob=/libc\nfn=copy\n0 100\n", "lib.so"), 7)
        with self.assertRaises(BenchError):
            own_instructions(profile, "other.so")

    def test_report_names_tests_that_failed_or_never_ran(self):
        output = "Left out a: clocks\nLeft out b: no\n[ RUN      ] c\n[       OK ] c\n"
        output += "Left out a: no\n[ RUN      ] b\n[  FAILED  ] b\n"
        self.assertEqual(summarise_contract(output), ["[  FAILED  ] b", "Left out a: clocks"])

    def test_raw_reads_give_their_mean_and_not_their_peak(self):
        report = " #bytes #iterations BW peak\n 524288    40     900.00    250.00\t\t 0.0005\n"
        self.assertEqual(parse_read_report(report).ops_per_s, 500)

    def test_ucx_figures_cover_the_whole_run(self):
        report = "stdin,iterations,50.0_percentile_lat\nrun, 500,1,2,4,3,5,6,250000\n"
        self.assertEqual(parse_ucx_report(report), Figures(mean_us=4, ops_per_s=250_000))
        with self.assertRaises(BenchError):
            parse_ucx_report("UCX ERROR no usable transports\n")

    def test_a_pair_repeats_its_round_and_a_remote_server_ends_with_its_input(self):
        core = min(os.sched_getaffinity(0))
        host = Host(core, core, Path(os.environ["QUIESCE"]), remote_shell=["sh", "-c"])
        workload = Workload("shm", "stream", 100, 10, wait="sleep")
        with Quiesce(eager_bytes=99).pair(host, workload) as (server, client):
            client.tell("")
            self.assertGreater(parse_report(client.read_until(JSON_LINE), workload).ops_per_s, 0)
            client.stop(by_signal=False)
        self.assertEqual((server.child.returncode, client.child.returncode), (0, 0))


if __name__ == "__main__":
    unittest.main()
