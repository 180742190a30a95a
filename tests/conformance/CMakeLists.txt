# One suite of raw verbs, built on the simulator and on the real libraries, holds the one to the other.
file(GLOB shared_sources CONFIGURE_DEPENDS *.c)
file(GLOB simulated_sources CONFIGURE_DEPENDS simulated/*.c)

add_executable(quiesce-conformance-simulated ${shared_sources} ${simulated_sources})
target_include_directories(quiesce-conformance-simulated PRIVATE .)
target_link_libraries(quiesce-conformance-simulated PRIVATE quiesce-simulated PkgConfig::CMOCKA)
foreach(profile rxe mlx5 bnxt_re)
  add_test(NAME conformance-${profile} COMMAND quiesce-conformance-simulated ${profile})
  set_tests_properties(conformance-${profile} PROPERTIES TIMEOUT 300)
endforeach()

add_executable(quiesce-conformance ${shared_sources} real/platform.c)
target_include_directories(quiesce-conformance PRIVATE .)
target_link_libraries(quiesce-conformance PRIVATE PkgConfig::RDMA PkgConfig::CMOCKA)
add_test(NAME conformance-verbs
         COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/with-verbs $<TARGET_FILE:quiesce-conformance>)
set_tests_properties(conformance-verbs PROPERTIES LABELS verbs RESOURCE_LOCK guest TIMEOUT 600)
