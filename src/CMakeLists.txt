file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/src/os/posix/")
else()
  list(FILTER sources EXCLUDE REGEX "/src/os/windows/")
endif()

# Compiled once, for the library and for the programs that also use its internal headers.
add_library(statedict_objects OBJECT ${sources})
statedict_configure_target(statedict_objects)
# Each line is one unit. A folder that is in none has its files compiled one by one.
foreach(unit IN ITEMS "base os os/posix io tensor tree"
                      os/windows
                      "transfer ops print"
                      "pickle formats/pytorch formats/numpy"
                      "formats formats/safetensors formats/distributed"
                      "formats/gguf formats/onnx formats/delta"
                      "items hf hf/quantized"
                      "hf/adapters hf/transformers"
                      "hf/tokenizer llama"
                      "steps model"
                      "load save"
                      "snapshot channel"
                      "group run"
                      "compare c"
                      remote
                      refit
                      optimizer)
  string(REPLACE " " "|" folders "${unit}")
  set(members ${sources})
  list(FILTER members INCLUDE REGEX "/src/(${folders})/(kernels/)?[^/]*$")
  string(REGEX MATCH "^[a-z/]+" name "${unit}")
  string(REPLACE "/" "_" name "${name}")
  statedict_compile_together(statedict_objects ${name} ${members})
endforeach()
statedict_embed_data(statedict_objects transformers_classes
                     "${CMAKE_CURRENT_SOURCE_DIR}/hf/transformers/classes.json")
statedict_embed_data(statedict_objects splitters "${CMAKE_CURRENT_SOURCE_DIR}/hf/tokenizer/splitters.json")
file(GLOB families CONFIGURE_DEPENDS llama/families/*.json)
statedict_embed_data(statedict_objects families ${families})
target_include_directories(statedict_objects PUBLIC "${PROJECT_SOURCE_DIR}/include" .)
target_link_libraries(statedict_objects PUBLIC ${STATEDICT_DEPENDENCIES})
target_include_directories(statedict_objects SYSTEM PRIVATE "${STATEDICT_PROTOZERO_INCLUDE}"
                                                           "${STATEDICT_XXHASH_INCLUDE}")
# Quantizers must round after each step, as their references do.
if(NOT MSVC)
  target_compile_options(statedict_objects PRIVATE -ffp-contract=off)
endif()
statedict_configure_objects(statedict_objects)
set(objects $<TARGET_OBJECTS:statedict_objects> ${STATEDICT_BUNDLED_OBJECTS})

# The component statedict::remote, which the command and the Python module have built in.
set(http_libraries ${CMAKE_DL_LIBS})
if(STATEDICT_STATIC_CURL)
  set(STATEDICT_CURL_INCLUDE "${STATEDICT_STATIC_CURL}/include")
  if(WIN32)
    set(tls ws2_32 crypt32 bcrypt)
  else()
    set(tls "${STATEDICT_STATIC_CURL}/lib/libssl.a" "${STATEDICT_STATIC_CURL}/lib/libcrypto.a")
  endif()
  list(PREPEND http_libraries "${STATEDICT_STATIC_CURL}/lib/libcurl.a" ${tls})
  file(COPY "${STATEDICT_STATIC_CURL}/licenses/" DESTINATION "${STATEDICT_LICENSES}")
elseif(NOT WIN32)
  find_path(STATEDICT_CURL_INCLUDE curl/curl.h)
endif()
add_library(statedict_curl OBJECT EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/bridges/remote/curl.cpp")
statedict_configure_target(statedict_curl)
target_include_directories(statedict_curl PRIVATE "${PROJECT_SOURCE_DIR}/include")
set_target_properties(statedict_curl PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
if(STATEDICT_CURL_INCLUDE)
  target_include_directories(statedict_curl SYSTEM PRIVATE "${STATEDICT_CURL_INCLUDE}")
  target_compile_definitions(statedict_curl PRIVATE STATEDICT_WITH_CURL
                                                    $<$<BOOL:${STATEDICT_STATIC_CURL}>:CURL_STATICLIB>)
endif()

# For the command, the tests and the Python module. It is not installed.
add_library(statedict_internal STATIC EXCLUDE_FROM_ALL ${objects} $<TARGET_OBJECTS:statedict_curl>)
target_compile_features(statedict_internal PUBLIC cxx_std_20)
target_include_directories(statedict_internal PUBLIC "${PROJECT_SOURCE_DIR}/include" .)
target_link_libraries(statedict_internal PUBLIC ${STATEDICT_DEPENDENCIES} ${http_libraries})

add_library(statedict ${objects})
add_library(statedict::statedict ALIAS statedict)
target_compile_features(statedict PUBLIC cxx_std_20)
target_include_directories(statedict PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(statedict PRIVATE ${STATEDICT_DEPENDENCIES})
statedict_set_version(statedict)
if(NOT BUILD_SHARED_LIBS AND NOT MSVC)
  target_link_options(statedict INTERFACE "LINKER:${STATEDICT_DROP_UNUSED}")
endif()
if(BUILD_SHARED_LIBS AND NOT APPLE)
  # Hidden visibility does not reach the instances of the standard library's templates.
  set(exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  target_link_options(statedict PRIVATE "LINKER:--version-script=${exports}")
  set_target_properties(statedict PROPERTIES LINK_DEPENDS "${exports}")
endif()
