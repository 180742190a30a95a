add_setup_test(bench test_bench.py PYTHONPATH=${PROJECT_SOURCE_DIR})
