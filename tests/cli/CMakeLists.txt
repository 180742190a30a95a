# The program and the examples, run as a user runs them. Further arguments go before the interpreter.
function(add_cli_test suite label)
  add_test(NAME cli-${suite}
           COMMAND ${ARGN} ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_cli_${suite}.py -v)
  set_tests_properties(cli-${suite} PROPERTIES LABELS ${label} TIMEOUT 300 ENVIRONMENT
                       "QUIESCE_PROGRAM=$<TARGET_FILE:quiesce-cli>;PYTHONPATH=${PROJECT_SOURCE_DIR}")
endfunction()

foreach(suite usage transfer sources failures versions servers memory perf examples soak resets
              cache cache_directory cache_soak)
  add_cli_test(${suite} cli)
endforeach()

# It cuts links, so it runs in the guest even where there is a real device.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_cli_test(lanes verbs ${PROJECT_SOURCE_DIR}/tests/guest/run)
  set_tests_properties(cli-lanes PROPERTIES RESOURCE_LOCK guest COST 50)
endif()
