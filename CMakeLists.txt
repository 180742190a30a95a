cmake_minimum_required(VERSION 3.21)

file(STRINGS include/quiesce/system.h version REGEX "^#define QS_VERSION_")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
set_property(DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS include/quiesce/system.h)

project(Quiesce VERSION ${version} LANGUAGES C
        DESCRIPTION "Data transfer over RDMA, shared memory and TCP that hands every buffer back safely")

option(QUIESCE_BUILD_TESTS "Build the tests, which need cmocka and Python" ON)
option(QUIESCE_BUILD_EXTRAS "Build what is not installed: simulator, benchmarks, examples, Python" ON)

include(GNUInstallDirs)
include(cmake/Settings.cmake)

add_subdirectory(src)

# Within another project, as through FetchContent, there are only the two libraries.
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

add_subdirectory(cli)
add_subdirectory(integrations)
add_subdirectory(packaging)
include(cmake/Install.cmake)

if(QUIESCE_BUILD_EXTRAS OR QUIESCE_BUILD_TESTS)
  foreach(folder bench examples python sim)
    add_subdirectory(${folder})
  endforeach()
endif()
if(QUIESCE_BUILD_TESTS)
  set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${PROJECT_BINARY_DIR}/TestPath.cmake)
  configure_file(cmake/TestPath.cmake.in TestPath.cmake @ONLY)
  add_subdirectory(tests)
endif()
