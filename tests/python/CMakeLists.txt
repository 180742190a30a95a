# The interpreter is not built with the sanitizers, and cannot load a module that is.
if(QUIESCE_SANITIZE)
  return()
endif()

# Without python3-dev the package is missing, and these fail.
add_test(NAME python COMMAND Python3::Interpreter -B -W error -m unittest discover -v
                             -s ${CMAKE_CURRENT_SOURCE_DIR} -p test_python_*.py)
set_tests_properties(python PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
                     TIMEOUT 120)
add_test(NAME python-verbs COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/with-verbs
                                   ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_verbs.py -v)
set_tests_properties(python-verbs PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
                     LABELS verbs TIMEOUT 300)
add_setup_test(python-install test_wheel.py)
