pkg_check_modules(CLI REQUIRED IMPORTED_TARGET libxxhash libcjson libmicrohttpd libsystemd)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c)
add_executable(quiesce-cli ${cli_sources})
target_include_directories(quiesce-cli PRIVATE .)
target_link_libraries(quiesce-cli PRIVATE Quiesce::quiesce PkgConfig::CLI Threads::Threads)
set_target_properties(quiesce-cli PROPERTIES OUTPUT_NAME quiesce
                      INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
target_compile_options(quiesce-cli PRIVATE -fno-plt)
