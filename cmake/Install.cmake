# What `make install` installs. Its parts find each other by relative paths, so the prefix can be
# chosen after the build and the tree can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS quiesce quiesce-static EXPORT Quiesce)
install(DIRECTORY include/quiesce TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/quiesce)

file(RELATIVE_PATH program_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(quiesce-cli PROPERTIES INSTALL_RPATH "$ORIGIN/${program_to_library}")
install(TARGETS quiesce-cli)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Quiesce)
install(EXPORT Quiesce NAMESPACE Quiesce:: FILE QuiesceConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(QuiesceConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/QuiesceConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(private_modules "libibverbs librdmacm liburing openssl")
if(TARGET PkgConfig::HIREDIS)
  string(APPEND private_modules " hiredis")
endif()
configure_file(cmake/quiesce.pc.in quiesce.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/quiesce.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
