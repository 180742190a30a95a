add_executable(quiesce-gpu-pages pages.c ../contract/harness/gpu.c)
target_include_directories(quiesce-gpu-pages PRIVATE ../contract ${PROJECT_SOURCE_DIR}/sim
    ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(quiesce-gpu-pages PRIVATE Quiesce::quiesce)
target_compile_definitions(quiesce-gpu-pages PRIVATE SIMULATED=0)

add_custom_target(quiesce-gpu-bundle
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bundle ${PROJECT_BINARY_DIR}/gpu
        $<TARGET_FILE:quiesce-contract> $<TARGET_FILE:quiesce-gpu-pages>
    DEPENDS quiesce-contract quiesce-gpu-pages)

# On the stand-in its figures mean nothing, but it checks the bytes that it moves.
add_dependencies(quiesce-gpu-pages quiesce-cuda-stand-in)
add_test(NAME gpu-pages COMMAND quiesce-gpu-pages 16)
set_tests_properties(gpu-pages PROPERTIES
    ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:quiesce-cuda-stand-in>)
