cmake_minimum_required(VERSION 3.21)
project(Quiesce VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Data transfer over RDMA, shared memory and TCP that hands every buffer back safely")

include(GNUInstallDirs)
include(cmake/Settings.cmake)

add_subdirectory(src)
foreach(folder cli examples tests)
  if(PROJECT_IS_TOP_LEVEL AND EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
