add_executable(quiesce-lateness lateness.c)
target_link_libraries(quiesce-lateness PRIVATE Quiesce::quiesce)

add_executable(quiesce-crowd crowd.c crowd_match.c crowd_peers.c)
target_link_libraries(quiesce-crowd PRIVATE Quiesce::quiesce)
