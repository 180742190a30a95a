# fio installs no headers, and an engine fits only the version whose source it was built with.
set(QUIESCE_FIO_SOURCE_DIR "" CACHE PATH "fio's source, configured, for its engine")
if(NOT QUIESCE_FIO_SOURCE_DIR)
  return()
elseif(NOT EXISTS ${QUIESCE_FIO_SOURCE_DIR}/config-host.h)
  message(FATAL_ERROR "${QUIESCE_FIO_SOURCE_DIR} has no config-host.h: run fio's ./configure there")
endif()

add_library(fio-quiesce MODULE engine.c)
math(EXPR word_bits "8 * ${CMAKE_SIZEOF_VOID_P}")
target_include_directories(fio-quiesce SYSTEM PRIVATE ${QUIESCE_FIO_SOURCE_DIR})
target_compile_definitions(fio-quiesce PRIVATE BITS_PER_LONG=${word_bits} _FILE_OFFSET_BITS=64)
target_compile_options(fio-quiesce PRIVATE -Wno-sign-conversion) # In its macros.
target_link_libraries(fio-quiesce PRIVATE Quiesce::quiesce)
set_target_properties(fio-quiesce PROPERTIES PREFIX "" C_EXTENSIONS ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/fio)
