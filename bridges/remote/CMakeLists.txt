if(NOT STATEDICT_CURL_INCLUDE)
  message(NOTICE "statedict: statedict::remote is left out; it needs libcurl's headers")
  return()
endif()

add_library(statedict_remote c_api.cpp $<TARGET_OBJECTS:statedict_curl>)
target_link_libraries(statedict_remote PUBLIC statedict::statedict PRIVATE ${CMAKE_DL_LIBS})
statedict_add_component(remote Threads)
