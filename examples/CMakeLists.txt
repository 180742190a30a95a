foreach(example hello freeze)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE Quiesce::quiesce)
endforeach()
