# The interpreter is not built with the sanitizers, and cannot load a module that is.
if(QUIESCE_SANITIZE)
  return()
endif()

# Without python3-dev the package is missing, and these fail.
add_test(NAME python COMMAND Python3::Interpreter -B -W error -m unittest discover -v
                             -s ${CMAKE_CURRENT_SOURCE_DIR} -p test_python_*.py)
set_tests_properties(python PROPERTIES ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:quiesce-cuda-stand-in>"
                     TIMEOUT 120)
add_test(NAME python-verbs COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/with-verbs
                                   ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_verbs.py -v)
set_tests_properties(python-verbs PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
                     LABELS verbs RESOURCE_LOCK guest TIMEOUT 300)
# Twenty cuts take too long for `make test`.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME python-guest CONFIGURATIONS slow COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/run
           ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_guest.py -v)
  set_tests_properties(python-guest PROPERTIES LABELS verbs RESOURCE_LOCK guest TIMEOUT 660 ENVIRONMENT
                       PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR})
endif()
add_setup_test(python-install test_wheel.py PYTHONPATH=${PROJECT_SOURCE_DIR})
