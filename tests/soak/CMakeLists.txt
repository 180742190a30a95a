pkg_check_modules(LOAD REQUIRED IMPORTED_TARGET libcjson libsystemd)

set(common ${PROJECT_SOURCE_DIR}/cli/common)
add_library(quiesce-soak-common STATIC ${common}/descriptors.c ${common}/endpoint.c ${common}/options.c
            ${common}/log.c ${common}/output.c ${common}/signals.c ${common}/units.c)
target_include_directories(quiesce-soak-common PUBLIC ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(quiesce-soak-common PUBLIC Quiesce::quiesce PkgConfig::LOAD Threads::Threads)

add_executable(quiesce-cache-load load/chain.c load/counts.c load/scenario.c load/main.c)
target_link_libraries(quiesce-cache-load PRIVATE quiesce-soak-common)

add_executable(quiesce-cache-crowd crowd.c)
target_link_libraries(quiesce-cache-crowd PRIVATE quiesce-soak-common)
