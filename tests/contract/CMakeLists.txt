file(GLOB contract_sources CONFIGURE_DEPENDS *.c harness/*.c)
add_executable(quiesce-contract ${contract_sources})
target_include_directories(quiesce-contract PRIVATE . ${RDMA_INCLUDE_DIRS}
    ${PROJECT_SOURCE_DIR}/sim ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(quiesce-contract PRIVATE Quiesce::quiesce PkgConfig::CMOCKA Threads::Threads)
# Orders carry addresses, which must mean the same to a side on another host.
target_link_options(quiesce-contract PRIVATE -no-pie)
string(COMPARE NOTEQUAL "${QUIESCE_SANITIZE}" "" sanitized)
target_compile_definitions(quiesce-contract PRIVATE SANITIZED=${sanitized} SIMULATED=0)

foreach(variant shm shm-ring tcp)
  add_test(NAME contract-${variant} COMMAND quiesce-contract ${variant})
  set_tests_properties(contract-${variant} PROPERTIES TIMEOUT 300)
endforeach()

add_test(NAME contract-tls
         COMMAND unshare --user --map-root-user --net sh -c
                 "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip address add 192.0.2.1 dev lo && exec $0 tls"
                 $<TARGET_FILE:quiesce-contract>)
set_tests_properties(contract-tls PROPERTIES TIMEOUT 300)

add_dependencies(quiesce-contract quiesce-cuda-stand-in)
add_test(NAME contract-shm+gpu COMMAND quiesce-contract shm+gpu)
add_test(NAME contract-tcp+gpu CONFIGURATIONS slow COMMAND quiesce-contract tcp+gpu)
set_tests_properties(contract-shm+gpu contract-tcp+gpu PROPERTIES TIMEOUT 300
    ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:quiesce-cuda-stand-in>)

# One test, so that one guest serves both variants.
add_test(NAME contract-verbs
         COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/with-verbs
                 $<TARGET_FILE:quiesce-contract> rdma,rdma-windows)
set_tests_properties(contract-verbs PROPERTIES LABELS verbs RESOURCE_LOCK guest TIMEOUT 900 COST 200)

# The same tests on each simulated device. simulated/ stands in for what needs this machine.
file(GLOB stand_ins CONFIGURE_DEPENDS simulated/*.c)
list(FILTER contract_sources EXCLUDE REGEX "/(choice|link|remote|side|vendor|fork_test)\\.c$")
add_executable(quiesce-contract-simulated ${contract_sources} ${stand_ins})
target_include_directories(quiesce-contract-simulated PRIVATE .)
target_link_libraries(quiesce-contract-simulated PRIVATE quiesce-simulated PkgConfig::CMOCKA
                      Threads::Threads)
target_link_options(quiesce-contract-simulated PRIVATE LINKER:--wrap=poll,--wrap=qs_poll,--wrap=qs_now_ns)
target_compile_definitions(quiesce-contract-simulated PRIVATE SANITIZED=${sanitized} SIMULATED=1)
foreach(device IN LISTS SIMULATED_DEVICES ITEMS mlx5+gpu bnxt_re+gpu)
  add_test(NAME contract-${device} COMMAND quiesce-contract-simulated ${device})
  set_tests_properties(contract-${device} PROPERTIES TIMEOUT 300)
endforeach()
