add_setup_test(install test_install.py QUIESCE_BUILD_DIR=${PROJECT_BINARY_DIR}
               CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER})
