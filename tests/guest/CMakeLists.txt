if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_setup_test(guest test_guest.py)
endif()
