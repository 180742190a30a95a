if(NOT TARGET quiesce-fi)
  add_test(NAME fabric COMMAND sh -c "echo 'The provider was left out: install libfabric-dev'; false")
  return()
endif()

file(GLOB fabric_sources CONFIGURE_DEPENDS *.c)
add_executable(quiesce-fabric-test ${fabric_sources} ${PROJECT_SOURCE_DIR}/integrations/libfabric/lock.c)
target_include_directories(quiesce-fabric-test PRIVATE ${PROJECT_SOURCE_DIR}/integrations/libfabric)
target_link_libraries(quiesce-fabric-test PRIVATE PkgConfig::LIBFABRIC PkgConfig::CMOCKA Threads::Threads
                      ${CMAKE_DL_LIBS})
add_dependencies(quiesce-fabric-test quiesce-fi quiesce-cuda-stand-in)

set(provider FI_PROVIDER_PATH=$<TARGET_FILE_DIR:quiesce-fi>)
foreach(transport shm tcp)
  add_test(NAME fabric-${transport} COMMAND quiesce-fabric-test)
  set_tests_properties(fabric-${transport} PROPERTIES LABELS fabric TIMEOUT 300 ENVIRONMENT
                       "${provider};FI_PROVIDER=quiesce;FI_QUIESCE_TRANSPORT=${transport}")
endforeach()
add_test(NAME fabric-gpu COMMAND quiesce-fabric-test --gpu)
set_tests_properties(fabric-gpu PROPERTIES LABELS fabric TIMEOUT 300 ENVIRONMENT
                     "${provider};FI_PROVIDER=quiesce;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:quiesce-cuda-stand-in>")

# The rest is too big for a sanitizer, or runs other projects' programs, which have none.
if(QUIESCE_SANITIZE)
  return()
endif()

add_test(NAME fabric-full-domain CONFIGURATIONS slow COMMAND quiesce-fabric-test --full-domain)
set_tests_properties(fabric-full-domain PROPERTIES LABELS fabric TIMEOUT 300 ENVIRONMENT
                     "${provider};FI_PROVIDER=quiesce")

add_library(connection-resetter MODULE preload/resetter.c)

set(variables QUIESCE_PROGRAM=$<TARGET_FILE:quiesce-cli> QUIESCE_PROVIDER=$<TARGET_FILE:quiesce-fi>
              QUIESCE_RESETTER=$<TARGET_FILE:connection-resetter>
              PYTHONPATH=${PROJECT_SOURCE_DIR}:${PROJECT_SOURCE_DIR}/tests/cli:${PROJECT_SOURCE_DIR}/tests/deployments)
set(python ${Python3_EXECUTABLE} -B)
add_test(NAME fabric-tools COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_fabric_tools.py -v)
# MPI is too slow for `make test`, so it runs only with `ctest -C slow`.
add_test(NAME fabric-mpi CONFIGURATIONS slow
         COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_fabric_mpi.py -v)
set_tests_properties(fabric-tools fabric-mpi PROPERTIES LABELS fabric TIMEOUT 300 ENVIRONMENT "${variables}")

add_test(NAME fabric-mpi5 CONFIGURATIONS slow
         COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_fabric_mpi5.py -v)
set_tests_properties(fabric-mpi5 PROPERTIES LABELS fabric TIMEOUT 660 ENVIRONMENT "${variables}")

# The tests compile this with each MPI. The target is for the compiler's warnings and the linter.
if(TARGET PkgConfig::MPI)
  add_library(quiesce-mpi-windows OBJECT mpi/windows.c)
  target_link_libraries(quiesce-mpi-windows PRIVATE PkgConfig::MPI)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # The guest has no network to fetch MPICH with.
  add_test(NAME fabric-guest CONFIGURATIONS slow
           COMMAND sh -c [[QUIESCE_MPICH_DIR=$("$0" mpich) && export QUIESCE_MPICH_DIR && exec "$@"]]
           ${PROJECT_SOURCE_DIR}/scripts/find-tool ${PROJECT_SOURCE_DIR}/tests/guest/run
           ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_fabric_guest.py -v)
  set_tests_properties(fabric-guest PROPERTIES LABELS verbs RESOURCE_LOCK guest TIMEOUT 660 ENVIRONMENT "${variables}")
endif()
