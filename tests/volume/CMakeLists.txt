file(GLOB volume_sources CONFIGURE_DEPENDS *.c)
add_executable(quiesce-volume-test ${volume_sources})
target_include_directories(quiesce-volume-test PRIVATE ../contract ${URING_INCLUDE_DIRS})
target_link_libraries(quiesce-volume-test PRIVATE Quiesce::quiesce PkgConfig::CMOCKA Threads::Threads
                      ${CMAKE_DL_LIBS})

string(MD5 build_name ${PROJECT_BINARY_DIR})
add_test(NAME volume-shm COMMAND quiesce-volume-test shm://volume-${build_name})
add_test(NAME volume-tcp COMMAND quiesce-volume-test tcp://127.0.0.1:0)
set_tests_properties(volume-shm volume-tcp PROPERTIES LABELS volume TIMEOUT 300)

add_library(sanitizer-first MODULE preload/sanitizer_first.c)
target_link_options(sanitizer-first PRIVATE LINKER:-z,initfirst)
if(QUIESCE_SANITIZE MATCHES address)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
                  OUTPUT_VARIABLE sanitizer OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(preload ${sanitizer}:$<TARGET_FILE:sanitizer-first>)
endif()

# The plugin is named by its path, so that these tests fail where it was left out of the build.
set(variables QUIESCE_PROGRAM=$<TARGET_FILE:quiesce-cli>
              QUIESCE_VOLUME_TEST=$<TARGET_FILE:quiesce-volume-test>
              QUIESCE_PLUGIN=${PROJECT_BINARY_DIR}/lib/nbdkit/nbdkit-quiesce-plugin.so
              QUIESCE_PLUGIN_PRELOAD=${preload}
              PYTHONPATH=${PROJECT_SOURCE_DIR}:${PROJECT_SOURCE_DIR}/tests/cli)

# Further arguments go before the interpreter.
function(add_volume_test suite label)
  cmake_parse_arguments(PARSE_ARGV 2 test "" CONFIGURATIONS "")
  add_test(NAME volume-${suite} CONFIGURATIONS ${test_CONFIGURATIONS}
           COMMAND ${test_UNPARSED_ARGUMENTS} ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_volume_${suite}.py -v)
  set_tests_properties(volume-${suite} PROPERTIES LABELS ${label} TIMEOUT 300 ENVIRONMENT "${variables}")
endfunction()

add_volume_test(usage volume)
add_volume_test(tools volume)
add_volume_test(writers volume)
if(TARGET fio-quiesce)
  list(APPEND variables QUIESCE_FIO_ENGINE=$<TARGET_FILE:fio-quiesce>)
  add_volume_test(engine volume)
endif()

# It cuts links and mounts, so it runs in the guest even where there is a real device.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_volume_test(guest verbs ${PROJECT_SOURCE_DIR}/tests/guest/run CONFIGURATIONS slow)
  set_tests_properties(volume-guest PROPERTIES RESOURCE_LOCK guest)
endif()
