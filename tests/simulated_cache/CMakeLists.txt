file(GLOB suite_sources CONFIGURE_DEPENDS *.c)
add_executable(quiesce-simulated-cache ${suite_sources} ../scenarios/scene.c ../scenarios/actions.c)
target_include_directories(quiesce-simulated-cache PRIVATE ../scenarios)
target_link_libraries(quiesce-simulated-cache PRIVATE quiesce-simulated PkgConfig::CMOCKA)

foreach(variant shm tcp mlx5 bnxt_re irdma rxe)
  add_test(NAME simulated-cache-${variant} COMMAND quiesce-simulated-cache ${variant})
  set_tests_properties(simulated-cache-${variant} PROPERTIES TIMEOUT 300)
endforeach()
