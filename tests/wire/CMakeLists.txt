file(GLOB wire_sources CONFIGURE_DEPENDS *.c)
add_executable(quiesce-wire ../unit/main.c ${wire_sources})
target_include_directories(quiesce-wire PRIVATE ../unit)
target_compile_definitions(quiesce-wire PRIVATE RECORDING="${CMAKE_CURRENT_SOURCE_DIR}/recording.txt")
target_link_libraries(quiesce-wire PRIVATE quiesce-whole quiesce-insides PkgConfig::CMOCKA)

add_test(NAME wire COMMAND quiesce-wire)
set_tests_properties(wire PROPERTIES LABELS unit TIMEOUT 60)
