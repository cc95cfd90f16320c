statedict_add_test(channel CORE channel_test.cpp device_test.cpp snapshot_test.cpp)
if(LINUX)
  target_sources(test_channel PRIVATE shared_test.cpp)
endif()
