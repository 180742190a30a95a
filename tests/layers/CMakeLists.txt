add_setup_test(layers test_layers.py)
add_setup_test(headers test_headers.py CC=${CMAKE_C_COMPILER})
