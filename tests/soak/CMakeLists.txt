pkg_check_modules(LOAD REQUIRED IMPORTED_TARGET libcjson)

set(common ${PROJECT_SOURCE_DIR}/cli/common)
add_executable(quiesce-cache-load load/chain.c load/counts.c load/scenario.c load/main.c
               ${common}/descriptors.c ${common}/endpoint.c ${common}/options.c ${common}/output.c
               ${common}/signals.c ${common}/units.c)
target_include_directories(quiesce-cache-load PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(quiesce-cache-load PRIVATE Quiesce::quiesce PkgConfig::LOAD Threads::Threads)
