file(GLOB scenario_sources CONFIGURE_DEPENDS *.c)
add_executable(quiesce-scenarios ${scenario_sources})
target_link_libraries(quiesce-scenarios PRIVATE quiesce-simulated PkgConfig::CMOCKA)

foreach(variant IN LISTS SIMULATED_DEVICES)
  add_test(NAME scenarios-${variant} COMMAND quiesce-scenarios ${variant})
  set_tests_properties(scenarios-${variant} PROPERTIES TIMEOUT 300)
endforeach()
