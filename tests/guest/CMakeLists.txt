# It tests only the guest itself, and boots it several times.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT QUIESCE_SANITIZE)
  add_test(NAME guest CONFIGURATIONS slow
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_guest.py -v)
  set_tests_properties(guest PROPERTIES LABELS setup RESOURCE_LOCK guest)
endif()
