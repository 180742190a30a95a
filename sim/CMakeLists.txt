# The library's own objects, on stand-ins for src/os, libibverbs, librdmacm, CUDA, Redis and disks.
#
# The stand-ins stay out of link-time optimisation: the compiler takes malloc() to touch no state
# that it can see, and the linker wraps only references that leave the optimised unit.
file(GLOB stand_in_sources CONFIGURE_DEPENDS world/*.c os/*.c verbs/*.c cuda/*.c directory/*.c
     disk/*.c)
add_library(quiesce-stand-ins OBJECT ${stand_in_sources})
target_include_directories(quiesce-stand-ins PUBLIC .)
target_link_libraries(quiesce-stand-ins PUBLIC quiesce-portable)

set(SIMULATED_DEVICES mlx5 mlx5-no-windows bnxt_re irdma erdma rxe PARENT_SCOPE)

add_linked_object(quiesce-portable-linked quiesce-portable)
add_library(quiesce-simulated INTERFACE)
target_link_libraries(quiesce-simulated INTERFACE quiesce-stand-ins
                      $<TARGET_OBJECTS:quiesce-stand-ins> quiesce-portable-linked)
target_link_options(quiesce-simulated INTERFACE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free,--wrap=getentropy)

# Tests of real processes find it by LD_LIBRARY_PATH.
add_library(quiesce-cuda-stand-in SHARED cuda/calls.c cuda/work.c cuda/library/real.c)
target_include_directories(quiesce-cuda-stand-in PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(quiesce-cuda-stand-in PRIVATE Threads::Threads)
set_target_properties(quiesce-cuda-stand-in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/cuda-stand-in)

file(GLOB workload_sources CONFIGURE_DEPENDS workload/*.c)
if(workload_sources)
  add_executable(quiesce-sim ${workload_sources})
  target_link_libraries(quiesce-sim PRIVATE quiesce-simulated)
  set(last_seed 2000)
  if(QUIESCE_SANITIZE)
    set(last_seed 500) # Each takes four times as long.
  endif()
  add_test(NAME sim-seeds COMMAND quiesce-sim --seeds 1..${last_seed})
endif()

file(GLOB volume_sources CONFIGURE_DEPENDS volume/*.c)
add_executable(quiesce-sim-volume ${volume_sources})
target_link_libraries(quiesce-sim-volume PRIVATE quiesce-simulated)
add_test(NAME sim-volume COMMAND quiesce-sim-volume --seeds 1..200)
