# Each target is a test over its seeded inputs and, with QUIESCE_FUZZ, a libFuzzer program too.
option(QUIESCE_FUZZ "Build the fuzzers, which need clang; see tests/fuzz/run" OFF)

add_library(quiesce-fuzz-support STATIC bytes.c script.c slices.c)
target_link_libraries(quiesce-fuzz-support PUBLIC quiesce-rogue)

foreach(name frame handshake tls input address grant order disk redis)
  add_library(quiesce-target-${name} OBJECT ${name}_target.c)
  target_link_libraries(quiesce-target-${name} PUBLIC quiesce-fuzz-support)

  if(name STREQUAL redis)
    set(redis ${PROJECT_SOURCE_DIR}/src/services/cache/redis)
    target_sources(quiesce-target-redis PRIVATE ${redis}/address.c ${redis}/record.c)
  endif()

  if(name STREQUAL disk)
    target_sources(quiesce-target-disk PRIVATE ${PROJECT_SOURCE_DIR}/src/services/cache/disk/format.c)
  endif()

  add_executable(quiesce-seeds-${name} seeds_main.c)
  target_link_libraries(quiesce-seeds-${name} PRIVATE quiesce-target-${name} quiesce-simulated)
  add_test(NAME fuzz-seeds-${name} COMMAND quiesce-seeds-${name})
  set_tests_properties(fuzz-seeds-${name} PROPERTIES TIMEOUT 300)

  if(QUIESCE_FUZZ)
    target_compile_options(quiesce-target-${name} PRIVATE -fsanitize=fuzzer-no-link)
    add_executable(quiesce-fuzz-${name} fuzzer_main.c)
    target_link_libraries(quiesce-fuzz-${name} PRIVATE quiesce-target-${name} quiesce-simulated)
    target_link_options(quiesce-fuzz-${name} PRIVATE -fsanitize=fuzzer)
  endif()
endforeach()

# The simulator is not instrumented, so only the library's own branches guide the search.
if(QUIESCE_FUZZ)
  target_compile_options(quiesce-portable PRIVATE -fsanitize=fuzzer-no-link)
endif()
