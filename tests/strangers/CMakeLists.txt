add_library(quiesce-rogue STATIC rogue.c tamper.c ../scenarios/scene.c ../scenarios/actions.c)
target_include_directories(quiesce-rogue PUBLIC . ../scenarios)
target_link_libraries(quiesce-rogue PUBLIC quiesce-stand-ins PkgConfig::CMOCKA)

add_executable(quiesce-strangers main.c admission_test.c later_version_test.c misconduct_test.c
               replay_test.c tls_test.c)
target_link_libraries(quiesce-strangers PRIVATE quiesce-rogue quiesce-simulated)

foreach(transport shm rdma tcp)
  add_test(NAME strangers-${transport} COMMAND quiesce-strangers ${transport})
  set_tests_properties(strangers-${transport} PROPERTIES TIMEOUT 300)
endforeach()
