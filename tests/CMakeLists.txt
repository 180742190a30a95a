# Every subfolder with a CMakeLists.txt is a suite.

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET GLOBAL cmocka)

# Only the library needs to be fast, and tests that are optimised less build far sooner.
add_compile_options($<$<CONFIG:Release>:-O1>)

# The system's interpreter is the one that sees its packages and that runs in the guest.
if(NOT Python3_EXECUTABLE AND EXISTS /usr/bin/python3)
  set(Python3_EXECUTABLE /usr/bin/python3)
endif()
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

# Adds a test of the project's set-up. It runs nothing that a sanitizer could watch, so sanitized
# builds leave it out.
function(add_setup_test name script)
  if(NOT QUIESCE_SANITIZE)
    add_test(NAME ${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} -v)
    set_tests_properties(${name} PROPERTIES LABELS setup ENVIRONMENT "${ARGN}")
  endif()
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
