"""The benchmark's arithmetic, on runs whose results are scripted."""

import unittest

from bench.compare import compare, median_interval
from bench.contenders import Figures, Workload, parse_ucx_report
from bench.host import BenchError
from bench.rows import LATENCY, Row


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

    def test_ucx_figures_cover_the_whole_run(self):
        report = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,"
        report += "overall_mr\n 500,1,2,3,4,5,6,7\n"
        self.assertEqual(parse_ucx_report(report), Figures(mean_us=3, ops_per_s=7))
        with self.assertRaises(BenchError):
            parse_ucx_report("UCX ERROR no usable transports\n")


if __name__ == "__main__":
    unittest.main()
