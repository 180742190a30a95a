pkg_check_modules(TLS REQUIRED IMPORTED_TARGET GLOBAL openssl>=3)
pkg_check_modules(RDMA REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)
pkg_check_modules(URING REQUIRED IMPORTED_TARGET GLOBAL liburing)
pkg_check_modules(XXHASH REQUIRED libxxhash)
pkg_check_modules(HIREDIS IMPORTED_TARGET GLOBAL hiredis)

# Everything that makes no system call of its own. The simulator links this too.
file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS
     base/*.c wire/*.c engine/*.c memory/*.c transport/*.c link/*.c peer/*.c access/*.c
     message/*.c worker/*.c services/rpc/*.c)
list(FILTER portable_sources EXCLUDE REGEX /base/memory_limit.c$)
file(GLOB cache_sources CONFIGURE_DEPENDS
     services/cache/*.c services/cache/client/*.c services/cache/node/*.c)
file(GLOB volume_sources CONFIGURE_DEPENDS
     services/volume/protocol.c services/volume/client/*.c services/volume/server/*.c)
add_library(quiesce-portable OBJECT ${portable_sources} ${cache_sources} ${volume_sources})
target_include_directories(quiesce-portable PUBLIC . ${PROJECT_SOURCE_DIR}/include
                           ${RDMA_INCLUDE_DIRS} ${XXHASH_INCLUDE_DIRS})
target_link_libraries(quiesce-portable PUBLIC PkgConfig::TLS m)

file(GLOB system_sources CONFIGURE_DEPENDS base/memory_limit.c os/*.c services/runner/*.c
     services/cache/disk/*.c services/volume/*.c)
list(REMOVE_ITEM system_sources ${volume_sources})
add_library(quiesce-system OBJECT ${system_sources})
target_link_libraries(quiesce-system PUBLIC quiesce-portable PkgConfig::RDMA PkgConfig::URING
    Threads::Threads ${CMAKE_DL_LIBS})
if(HIREDIS_FOUND)
  file(GLOB directory_sources CONFIGURE_DEPENDS services/cache/redis/*.c)
  target_sources(quiesce-system PRIVATE ${directory_sources})
  target_link_libraries(quiesce-system PUBLIC PkgConfig::HIREDIS)
else()
  target_sources(quiesce-system PRIVATE services/cache/no_redis/directory.c)
endif()

set(exports ${PROJECT_SOURCE_DIR}/abi/quiesce.map)
add_library(quiesce SHARED)
target_link_libraries(quiesce PRIVATE quiesce-system quiesce-portable)
target_link_options(quiesce PRIVATE LINKER:--version-script=${exports})
set_target_properties(quiesce PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

# The hot path crosses every layer, and is inlined across them at link time.
set_target_properties(quiesce quiesce-system quiesce-portable PROPERTIES
                      INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
target_compile_options(quiesce-portable PRIVATE -fno-semantic-interposition -fno-plt)

include(${PROJECT_SOURCE_DIR}/cmake/SealedArchive.cmake)
add_linked_object(quiesce-whole quiesce-system quiesce-portable)
# With quiesce-whole, for programs that call the library's insides: its headers and what it links.
add_library(quiesce-insides INTERFACE)
target_link_libraries(quiesce-insides INTERFACE quiesce-system)
add_sealed_archive(quiesce-static quiesce-whole)
target_link_libraries(quiesce-static INTERFACE
                      ${TLS_LDFLAGS} ${RDMA_LDFLAGS} ${URING_LDFLAGS} ${HIREDIS_LDFLAGS} -lm
                      -pthread)
set_target_properties(quiesce-static PROPERTIES OUTPUT_NAME quiesce)

foreach(library quiesce quiesce-static)
  add_library(Quiesce::${library} ALIAS ${library})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  if(NOT PROJECT_IS_TOP_LEVEL)
    set_target_properties(${library} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()
