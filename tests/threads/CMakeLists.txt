file(GLOB thread_sources CONFIGURE_DEPENDS *.c)
add_executable(quiesce-threads ../unit/main.c ${thread_sources})
target_include_directories(quiesce-threads PRIVATE ../unit ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(quiesce-threads PRIVATE Quiesce::quiesce PkgConfig::CMOCKA Threads::Threads)

# ThreadSanitizer fails to start where the kernel randomises addresses widely. Some containers
# forbid turning that off, so it is tried first.
if(QUIESCE_SANITIZE MATCHES thread)
  execute_process(COMMAND setarch -R true RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
  if(NOT refused)
    set(launcher setarch -R)
  endif()
endif()
add_test(NAME threads COMMAND ${launcher} $<TARGET_FILE:quiesce-threads>)
set_tests_properties(threads PROPERTIES TIMEOUT 120)

# The tests of groups again, with verbs and two NUMA nodes.
if(NOT QUIESCE_SANITIZE)
  add_test(NAME threads-verbs CONFIGURATIONS slow
           COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/with-verbs $<TARGET_FILE:quiesce-threads> group_*)
  set_tests_properties(threads-verbs PROPERTIES LABELS verbs RESOURCE_LOCK guest TIMEOUT 300
                       ENVIRONMENT QUIESCE_GUEST_NODES=2)
endif()
