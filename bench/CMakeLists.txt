add_executable(quiesce-lateness lateness.c)
target_link_libraries(quiesce-lateness PRIVATE Quiesce::quiesce)
