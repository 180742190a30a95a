find_path(NBDKIT_INCLUDE_DIR nbdkit-plugin.h)
if(NOT NBDKIT_INCLUDE_DIR)
  message(STATUS "nbdkit-plugin.h is missing (nbdkit-plugin-dev), so the plugin is left out")
  return()
endif()

add_library(nbdkit-quiesce-plugin MODULE plugin.c command_line.c)
target_include_directories(nbdkit-quiesce-plugin SYSTEM PRIVATE ${NBDKIT_INCLUDE_DIR})
target_compile_definitions(nbdkit-quiesce-plugin PRIVATE QUIESCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(nbdkit-quiesce-plugin PRIVATE Quiesce::quiesce)
set_target_properties(nbdkit-quiesce-plugin PROPERTIES PREFIX "" INSTALL_RPATH "$ORIGIN/../.."
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/nbdkit)

# With the prefix /usr, this is where `nbdkit quiesce` looks.
install(TARGETS nbdkit-quiesce-plugin DESTINATION ${CMAKE_INSTALL_LIBDIR}/nbdkit/plugins)
