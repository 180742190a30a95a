# Hosts are network namespaces on a bridge. Each file runs in namespaces of its own, as root of a
# new user namespace, so it needs no rights and reaches nothing outside.
function(add_deployment_test suite)
  add_test(NAME deployments-${suite}
           COMMAND unshare --user --map-root-user --net --mount ${Python3_EXECUTABLE} -B
                   ${CMAKE_CURRENT_SOURCE_DIR}/test_deployment_${suite}.py -v)
  set(paths ${PROJECT_SOURCE_DIR}:${PROJECT_SOURCE_DIR}/tests/cli:${PROJECT_BINARY_DIR}/python)
  set_tests_properties(deployments-${suite} PROPERTIES LABELS deployments TIMEOUT 300 ENVIRONMENT
                       "QUIESCE_PROGRAM=$<TARGET_FILE:quiesce-cli>;PYTHONPATH=${paths}")
endfunction()

add_deployment_test(addresses)
# These have Python clients. The interpreter cannot load a module that is built with sanitizers.
if(NOT QUIESCE_SANITIZE)
  add_deployment_test(slow_link)
  add_deployment_test(moves)
  add_deployment_test(tls)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME deployments-rdma
           COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/run ${Python3_EXECUTABLE} -B
                   ${CMAKE_CURRENT_SOURCE_DIR}/test_deployment_rdma.py -v)
  set_tests_properties(deployments-rdma PROPERTIES LABELS verbs RESOURCE_LOCK guest TIMEOUT 300 ENVIRONMENT
                       "QUIESCE_PROGRAM=$<TARGET_FILE:quiesce-cli>;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli")
endif()
