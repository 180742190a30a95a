add_setup_test(layers test_layers.py)
add_setup_test(headers test_headers.py CC=${CMAKE_C_COMPILER})

set(object_list ${CMAKE_CURRENT_BINARY_DIR}/objects.txt)
file(GENERATE OUTPUT ${object_list}
     CONTENT "$<TARGET_OBJECTS:quiesce-portable>;$<TARGET_OBJECTS:quiesce-system>")
add_setup_test(calls test_calls.py CC=${CMAKE_C_COMPILER} QUIESCE_OBJECT_LIST=${object_list})
