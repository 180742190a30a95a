# The program and the examples, run as a user runs them. CONFIGURATIONS is for add_test(), and further
# arguments go before the interpreter.
function(add_cli_test suite label)
  cmake_parse_arguments(PARSE_ARGV 2 test "" CONFIGURATIONS "")
  add_test(NAME cli-${suite} CONFIGURATIONS ${test_CONFIGURATIONS}
           COMMAND ${test_UNPARSED_ARGUMENTS} ${Python3_EXECUTABLE} -B
                   ${CMAKE_CURRENT_SOURCE_DIR}/test_cli_${suite}.py -v)
  set(paths ${PROJECT_SOURCE_DIR}:${PROJECT_BINARY_DIR}/python)
  set_tests_properties(cli-${suite} PROPERTIES LABELS ${label} TIMEOUT 300 ENVIRONMENT
                       "QUIESCE_PROGRAM=$<TARGET_FILE:quiesce-cli>;PYTHONPATH=${paths}")
endfunction()

foreach(suite usage transfer sources failures versions servers operations memory perf examples soak resets
              cache cache_disk cache_directory cache_soak)
  add_cli_test(${suite} cli)
endforeach()

# These have Python clients. The interpreter cannot load a module that is built with sanitizers.
if(NOT QUIESCE_SANITIZE)
  add_cli_test(cache_outages cli)
  add_cli_test(cache_kills cli)
  add_cli_test(cache_restarts cli CONFIGURATIONS slow)
  add_cli_test(cache_crowd cli CONFIGURATIONS slow)
  add_test(NAME cli-cache_200_kills CONFIGURATIONS slow
           COMMAND ${Python3_EXECUTABLE} -B -m tests.soak.kills --seed 1 --program $<TARGET_FILE:quiesce-cli>)
  set_tests_properties(cli-cache_200_kills PROPERTIES LABELS cli TIMEOUT 300 ENVIRONMENT
                       PYTHONPATH=${PROJECT_SOURCE_DIR}:${PROJECT_BINARY_DIR}/python)
  # These measure.
  set_tests_properties(cli-cache_restarts cli-cache_crowd PROPERTIES RUN_SERIAL ON)
endif()

# It cuts links, so it runs in the guest even where there is a real device.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_cli_test(lanes verbs ${PROJECT_SOURCE_DIR}/tests/guest/run)
  set_tests_properties(cli-lanes PROPERTIES RESOURCE_LOCK guest COST 50)
  add_cli_test(cache_verbs verbs ${PROJECT_SOURCE_DIR}/tests/guest/run CONFIGURATIONS slow)
  set_tests_properties(cli-cache_verbs PROPERTIES RESOURCE_LOCK guest)
endif()
