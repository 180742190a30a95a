# Compiler settings for every target of the project.

option(QUIESCE_WERROR "Treat warnings as errors" OFF)
set(QUIESCE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes
                    -Wformat=2 -Wundef -Wvla -Wno-missing-field-initializers)
if(QUIESCE_WERROR)
  add_compile_options(-Werror)
endif()
if(QUIESCE_SANITIZE)
  add_compile_options(-fsanitize=${QUIESCE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${QUIESCE_SANITIZE})
  # The fences that TSan cannot follow order memory between processes, which it does not see anyway.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
if(PROJECT_IS_TOP_LEVEL)
  enable_testing()
endif()
