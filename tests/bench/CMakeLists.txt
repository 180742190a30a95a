add_setup_test(bench test_bench.py PYTHONPATH=${PROJECT_SOURCE_DIR}
               QUIESCE=$<TARGET_FILE:quiesce-cli>)
add_setup_test(bench-cache test_cache_bench.py PYTHONPATH=${PROJECT_SOURCE_DIR}
               QUIESCE=$<TARGET_FILE:quiesce-cli>)
