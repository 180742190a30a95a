# The cache's directory by itself, against real Redis servers.
if(NOT TARGET PkgConfig::HIREDIS)
  return()
endif()

add_executable(quiesce-directory-driver driver.c)
target_link_libraries(quiesce-directory-driver PRIVATE quiesce-whole quiesce-insides)

# Further arguments are for add_test().
function(add_directory_test suite)
  add_test(NAME directory-${suite} ${ARGN}
           COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_directory_${suite}.py -v)
  set_tests_properties(directory-${suite} PROPERTIES LABELS directory TIMEOUT 300 ENVIRONMENT
    "QUIESCE_DRIVER=$<TARGET_FILE:quiesce-directory-driver>;PYTHONPATH=${PROJECT_SOURCE_DIR}")
endfunction()

foreach(suite roster index faults logins cluster)
  add_directory_test(${suite})
endforeach()
# A cluster takes seconds to copy its masters and to elect a new one.
add_directory_test(failover CONFIGURATIONS slow)
