# Manual pages and completion.

set(pages quiesce.7)
if(TARGET nbdkit-quiesce-plugin)
  list(APPEND pages nbdkit-quiesce-plugin.1)
endif()
if(TARGET quiesce-fi)
  list(APPEND pages fi_quiesce.7)
endif()
foreach(page IN LISTS pages)
  configure_file(man/${page}.in ${page} @ONLY)
endforeach()

# The program describes its own commands, so this page needs a program that runs here.
if(NOT CMAKE_CROSSCOMPILING)
  configure_file(man/quiesce.1.in quiesce.1.in @ONLY)
  add_custom_command(OUTPUT quiesce.1
                     COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/man/describe-commands
                             $<TARGET_FILE:quiesce-cli> quiesce.1.in quiesce.1
                     DEPENDS quiesce-cli man/describe-commands ${CMAKE_CURRENT_BINARY_DIR}/quiesce.1.in
                     VERBATIM)
  add_custom_target(quiesce-manual ALL DEPENDS quiesce.1)
  list(APPEND pages quiesce.1)
endif()

foreach(page IN LISTS pages)
  string(REGEX MATCH [0-9]$ section ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endforeach()
install(FILES completion/quiesce.bash RENAME quiesce
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

# Services. Only the Debian package puts their environment files in /etc.
file(READ systemd/settings service_settings)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS systemd/settings)
foreach(unit quiesce-cache.service quiesce-volume@.service)
  configure_file(systemd/${unit}.in ${unit} @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${unit} DESTINATION lib/systemd/system)
endforeach()
install(FILES systemd/quiesce.conf DESTINATION lib/sysusers.d)
install(FILES systemd/cache.env systemd/volume-example.env DESTINATION ${CMAKE_INSTALL_DATADIR}/quiesce)
