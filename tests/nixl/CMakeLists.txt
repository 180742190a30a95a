# The tests load the plugin into NIXL's wheel, which has no sanitizer.
if(NOT TARGET quiesce-nixl OR QUIESCE_SANITIZE)
  return()
endif()

file(GLOB scripts CONFIGURE_DEPENDS test_nixl_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE ".*test_nixl_(.*)\\.py" "nixl-\\1" name ${script})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${Python3_EXECUTABLE} -B ${script} -v)
  set_tests_properties(${name} PROPERTIES LABELS nixl TIMEOUT 300 ENVIRONMENT
      "NIXL_PLUGIN_DIR=$<TARGET_FILE_DIR:quiesce-nixl>;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:quiesce-cuda-stand-in>")
endforeach()
