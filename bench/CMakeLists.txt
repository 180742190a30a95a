add_executable(quiesce-lateness lateness.c)
target_link_libraries(quiesce-lateness PRIVATE Quiesce::quiesce)

add_executable(quiesce-crowd crowd.c crowd_match.c crowd_peers.c)
target_link_libraries(quiesce-crowd PRIVATE Quiesce::quiesce)

if(TARGET PkgConfig::HIREDIS)
  add_executable(quiesce-blocks blocks.c blocks_cache.c blocks_redis.c driven.c)
  target_link_libraries(quiesce-blocks PRIVATE Quiesce::quiesce PkgConfig::HIREDIS)

  add_executable(quiesce-directory-load directory.c)
  target_link_libraries(quiesce-directory-load PRIVATE quiesce-whole quiesce-insides)
endif()

add_executable(quiesce-polls polls.c polls_node.c driven.c)
target_link_libraries(quiesce-polls PRIVATE Quiesce::quiesce)

add_executable(quiesce-bare-tls bare_tls.c)
target_link_libraries(quiesce-bare-tls PRIVATE Quiesce::quiesce PkgConfig::TLS)

add_executable(quiesce-copy copy.c)
target_link_libraries(quiesce-copy PRIVATE Quiesce::quiesce)

# The library's own objects, optimised as they ship, in a file of their own so that callgrind can
# tell them from the simulator around them. The simulator is compiled again to export its stand-ins.
add_library(quiesce-counted SHARED EXCLUDE_FROM_ALL
            ${PROJECT_SOURCE_DIR}/src/services/cache/no_redis/directory.c
            ${PROJECT_SOURCE_DIR}/sim/disk/stand_in.c)
target_include_directories(quiesce-counted PRIVATE ${PROJECT_SOURCE_DIR}/sim)
target_link_libraries(quiesce-counted PRIVATE quiesce-portable)
set_target_properties(quiesce-counted PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)

add_executable(quiesce-counts EXCLUDE_FROM_ALL counts.c counts_nic.c
               $<FILTER:$<TARGET_PROPERTY:quiesce-stand-ins,SOURCES>,EXCLUDE,sim/di[a-z]+/>
               ${PROJECT_SOURCE_DIR}/src/base/timer.c)
target_include_directories(quiesce-counts PRIVATE
                           $<TARGET_PROPERTY:quiesce-stand-ins,INCLUDE_DIRECTORIES>)
target_link_libraries(quiesce-counts PRIVATE quiesce-counted PkgConfig::TLS)
target_link_options(quiesce-counts PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free
                    LINKER:--wrap=nic_enter_context,--wrap=nic_poll,--wrap=nic_post_send
                    LINKER:--wrap=nic_post_receive)
set_target_properties(quiesce-counts PROPERTIES C_VISIBILITY_PRESET default)

add_executable(quiesce-model model.c)
target_link_libraries(quiesce-model PRIVATE quiesce-simulated)

# One driver, on each library's calls.
add_library(quiesce-calls-driver OBJECT calls.c driven.c ${PROJECT_SOURCE_DIR}/cli/perf/histogram.c)
target_include_directories(quiesce-calls-driver PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(quiesce-calls-driver PUBLIC Quiesce::quiesce)
add_executable(quiesce-calls calls_quiesce.c)
target_link_libraries(quiesce-calls PRIVATE quiesce-calls-driver)
pkg_check_modules(GRPC IMPORTED_TARGET grpc)
if(GRPC_FOUND)
  add_executable(quiesce-calls-grpc calls_grpc.c)
  target_link_libraries(quiesce-calls-grpc PRIVATE quiesce-calls-driver PkgConfig::GRPC)
endif()

# fabric.py compiles this with Open MPI 5. The target is for the compiler's warnings and the linter.
pkg_check_modules(MPI IMPORTED_TARGET GLOBAL ompi-c)
if(MPI_FOUND)
  add_library(quiesce-mpi-ping-pong OBJECT mpi_ping_pong.c)
  target_link_libraries(quiesce-mpi-ping-pong PRIVATE PkgConfig::MPI)
endif()
