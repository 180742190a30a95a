add_setup_test(mutants test_mutants.py PYTHONPATH=${PROJECT_SOURCE_DIR})
