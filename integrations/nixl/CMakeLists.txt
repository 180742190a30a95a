# The C part needs nothing of NIXL's, so it is compiled, and linted, everywhere.
file(GLOB backend_sources CONFIGURE_DEPENDS *.c)
add_library(quiesce-nixl-backend OBJECT ${backend_sources})
target_include_directories(quiesce-nixl-backend PUBLIC ${PROJECT_SOURCE_DIR}/include)

# NIXL lays its headers out in one way in its source tree, and in another once it is installed.
set(NIXL_ROOT "$ENV{NIXL_ROOT}" CACHE PATH "NIXL's source tree, or the prefix that it is installed in")
if(NIXL_ROOT)
  set(places PATHS ${NIXL_ROOT} NO_DEFAULT_PATH)
else()
  set(places PATHS /opt/nvidia/nvda_nixl)
endif()
find_path(nixl_headers backend/backend_plugin.h ${places} PATH_SUFFIXES src/api/cpp include NO_CACHE)
if(NOT nixl_headers AND NIXL_ROOT)
  message(FATAL_ERROR "${NIXL_ROOT} has no backend/backend_plugin.h: correct NIXL_ROOT, or empty it")
elseif(NOT nixl_headers)
  message(STATUS "NIXL's headers are missing (set NIXL_ROOT), so its backend is left out")
  return()
endif()
if(EXISTS ${nixl_headers}/utils)
  list(APPEND nixl_headers ${nixl_headers}/utils)
else()
  list(APPEND nixl_headers ${nixl_headers}/../../utils ${nixl_headers}/../../core/telemetry)
endif()

enable_language(CXX)
add_library(quiesce-nixl MODULE plugin.cpp)
target_include_directories(quiesce-nixl PRIVATE shim)
target_include_directories(quiesce-nixl SYSTEM PRIVATE ${nixl_headers})
target_compile_features(quiesce-nixl PRIVATE cxx_std_20)
target_compile_definitions(quiesce-nixl PRIVATE QUIESCE_VERSION="${PROJECT_VERSION}")
get_target_property(warnings quiesce-nixl COMPILE_OPTIONS)
list(REMOVE_ITEM warnings -Wstrict-prototypes -Wmissing-prototypes) # These are for C alone.

# The plugin is one file that can be copied anywhere: it holds the library, and links to nothing of
# NIXL's. Its copy of the library is hidden, since the process may have another.
target_link_libraries(quiesce-nixl PRIVATE quiesce-nixl-backend Quiesce::quiesce-static)
target_link_options(quiesce-nixl PRIVATE LINKER:--exclude-libs,ALL)
if(NOT QUIESCE_SANITIZE)
  target_link_options(quiesce-nixl PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(quiesce-nixl PROPERTIES OUTPUT_NAME plugin_QUIESCE
                      COMPILE_OPTIONS "${warnings}" CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/nixl)

install(TARGETS quiesce-nixl DESTINATION ${CMAKE_INSTALL_LIBDIR}/nixl)
