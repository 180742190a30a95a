# What `make install` installs. Its parts find each other by relative paths, so the prefix can be
# chosen after the build and the tree can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS quiesce EXPORT Quiesce)
install(DIRECTORY include/quiesce TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/quiesce)

if(TARGET quiesce-cli)
  file(RELATIVE_PATH program_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(quiesce-cli PROPERTIES INSTALL_RPATH "$ORIGIN/${program_to_library}")
  install(TARGETS quiesce-cli)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Quiesce)
install(EXPORT Quiesce NAMESPACE Quiesce:: FILE QuiesceConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(QuiesceConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/QuiesceConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/quiesce.pc.in quiesce.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/quiesce.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
