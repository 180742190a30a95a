# The package, in python/ of the build folder, for tests and benchmarks. setup.py builds the one
# that is installed.

# Only setup.py links this. It is compiled here for the project's warnings.
add_library(quiesce-rdma-core-forward OBJECT rdma_core/forward.c)
target_link_libraries(quiesce-rdma-core-forward PRIVATE PkgConfig::RDMA)

# The system's interpreter is the one that sees its packages.
if(NOT Python3_EXECUTABLE AND EXISTS /usr/bin/python3)
  set(Python3_EXECUTABLE /usr/bin/python3)
endif()
find_package(Python3 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python3_FOUND)
  message(STATUS "Python.h is missing (python3-dev), so the Python package is left out")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/quiesce)
file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(quiesce-python MODULE ${native_sources})
target_link_libraries(quiesce-python PRIVATE Quiesce::quiesce Python3::Module Threads::Threads)
set_target_properties(quiesce-python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package})

file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS quiesce/*.py quiesce/*.pyi quiesce/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
