# fio installs no headers, and an engine fits only the version whose source it was built with.
set(QUIESCE_FIO_SOURCE_DIR "" CACHE PATH "fio's source, configured, for its engine")
set(fio_source ${QUIESCE_FIO_SOURCE_DIR})
if(NOT fio_source)
  # Where fetch-source puts it.
  execute_process(COMMAND fio --version OUTPUT_VARIABLE fio_version OUTPUT_STRIP_TRAILING_WHITESPACE
                  ERROR_QUIET)
  set(cache $ENV{XDG_CACHE_HOME})
  if(NOT cache)
    set(cache $ENV{HOME}/.cache)
  endif()
  set(fio_source ${cache}/quiesce/${fio_version})
endif()

# As a glob, this has the next build notice a source that has been fetched since.
file(GLOB fio_settings CONFIGURE_DEPENDS ${fio_source}/config-host.h)
if(NOT fio_settings AND QUIESCE_FIO_SOURCE_DIR)
  message(FATAL_ERROR "${fio_source} has no config-host.h: run fio's ./configure there")
elseif(NOT fio_settings)
  message(STATUS "fio's source is missing (integrations/fio/fetch-source), so its engine is left out")
  return()
endif()

add_library(fio-quiesce MODULE engine.c)
math(EXPR word_bits "8 * ${CMAKE_SIZEOF_VOID_P}")
target_include_directories(fio-quiesce SYSTEM PRIVATE ${fio_source})
target_compile_definitions(fio-quiesce PRIVATE BITS_PER_LONG=${word_bits} _FILE_OFFSET_BITS=64)
target_compile_options(fio-quiesce PRIVATE -Wno-sign-conversion) # In its macros.
target_link_libraries(fio-quiesce PRIVATE Quiesce::quiesce)
set_target_properties(fio-quiesce PROPERTIES PREFIX "" C_EXTENSIONS ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/fio)
