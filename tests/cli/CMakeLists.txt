# The program and the examples, run as a user runs them.
foreach(suite usage transfer failures perf examples)
  add_test(NAME cli-${suite}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_cli_${suite}.py -v)
  set_tests_properties(cli-${suite} PROPERTIES LABELS cli TIMEOUT 300
                       ENVIRONMENT "QUIESCE_PROGRAM=$<TARGET_FILE:quiesce-cli>")
endforeach()
