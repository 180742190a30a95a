file(GLOB crowd_sources CONFIGURE_DEPENDS *.c)
add_executable(quiesce-crowd-tests ${crowd_sources} ../scenarios/scene.c ../scenarios/actions.c)
target_include_directories(quiesce-crowd-tests PRIVATE ../scenarios)
target_link_libraries(quiesce-crowd-tests PRIVATE quiesce-simulated PkgConfig::CMOCKA)
# The scene only counts the peers that go down. These tests need the events themselves.
set_source_files_properties(../scenarios/scene.c PROPERTIES COMPILE_DEFINITIONS qs_poll=crowd_poll)

foreach(transport tcp shm rdma)
  add_test(NAME crowd-${transport} COMMAND quiesce-crowd-tests ${transport})
  set_tests_properties(crowd-${transport} PROPERTIES TIMEOUT 300)
endforeach()
