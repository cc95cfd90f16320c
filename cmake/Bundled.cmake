# STATEDICT_BUNDLE_DEPENDENCIES: downloads pinned versions, and compiles the parts that statedict uses
# into its own library. Their build scripts are not run, so they add no targets, options or install
# rules to the user's project. FETCHCONTENT_SOURCE_DIR_<NAME> gives a folder in place of a download.

enable_language(C)
include(FetchContent)
find_package(Threads REQUIRED)

# Sets `name` to the folder of the source.
function(statedict_fetch name archive sha256)
  FetchContent_Declare(${name} URL "https://github.com/${archive}.tar.gz" URL_HASH SHA256=${sha256}
                               SOURCE_SUBDIR no-build-script)
  FetchContent_MakeAvailable(${name})
  set(source "${${name}_SOURCE_DIR}")
  set(${name} "${source}" PARENT_SCOPE)
  find_file(license NAMES LICENSE LICENSE.md LICENSE.rst license.txt COPYING PATHS "${source}"
            NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
  file(COPY_FILE "${license}" "${STATEDICT_LICENSES}/${name}.txt" ONLY_IF_DIFFERENT)
endfunction()

function(statedict_bundle)
  statedict_fetch(zlib madler/zlib/releases/download/v1.2.13/zlib-1.2.13
                  b3a24de97a8fdbc835b9833169501030b8977031bcb54b3b3ac13740f846ab30)
  statedict_fetch(libdeflate ebiggers/libdeflate/archive/refs/tags/v1.14
                  89e7df898c37c3427b0f39aadcf733731321a278771d20fc553f92da8d4808ac)
  statedict_fetch(zstd facebook/zstd/releases/download/v1.5.4/zstd-1.5.4
                  0f470992aedad543126d06efab344dc5f3e171893810455787d38347343a4424)
  statedict_fetch(xxhash Cyan4973/xxHash/archive/refs/tags/v0.8.1
                  3bb6b7d6f30c591dd65aaaff1c8b7a5b94d81687998ca9400082c739a690436c)
  set(STATEDICT_XXHASH_INCLUDE "${xxhash}" PARENT_SCOPE)
  statedict_fetch(fmt fmtlib/fmt/archive/9.1.0
                  5dea48d1fcddc3ec571ce2058e13910a0d4a6bab4cc09a809d8b1dd1c88ae6f2)
  statedict_fetch(highway google/highway/archive/refs/tags/1.0.3
                  566fc77315878473d9a6bd815f7de78c73734acdcb745c3dde8579560ac5440e)
  statedict_fetch(simdjson simdjson/simdjson/archive/refs/tags/v3.0.1
                  156b1bc5eb0561b2bd166b46d191fd3d95a3e709cc63761477d3b7aec2b6e9ed)
  statedict_fetch(rapidjson Tencent/rapidjson/archive/v1.1.0
                  bf7ced29704a1e696fbccf2a2b4ea068e7774fa37f6d7dd4039d0787f8bed98e)
  statedict_fetch(re2 google/re2/archive/refs/tags/2022-06-01
                  f89c61410a072e5cbcf8c27e3a778da7d6fd2f2b5b1445cd4f4508bee946ab0f)
  statedict_fetch(protozero mapbox/protozero/archive/refs/tags/v1.7.1
                  27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99)
  set(STATEDICT_PROTOZERO_INCLUDE "${protozero}/include" PARENT_SCOPE)
  if(STATEDICT_BUILD_CLI)
    statedict_fetch(cli11 CLIUtils/CLI11/archive/v2.1.2
                    26291377e892ba0e5b4972cdfd4a2ab3bf53af8dac1f4ea8fe0d1376b625c8cb)
    add_library(statedict_cli11 INTERFACE)
    target_include_directories(statedict_cli11 SYSTEM INTERFACE "${cli11}/include")
  endif()

  file(GLOB sources
       "${zlib}/adler32.c" "${zlib}/compress.c" "${zlib}/crc32.c" "${zlib}/deflate.c" "${zlib}/inf[flt]*.c" "${zlib}/trees.c"
       "${zlib}/zutil.c" "${libdeflate}/lib/*.c" "${libdeflate}/lib/*/cpu_features.c"
       "${zstd}/lib/common/*.c" "${zstd}/lib/compress/*.c" "${zstd}/lib/decompress/*.c"
       "${fmt}/src/format.cc" "${highway}/hwy/targets.cc" "${highway}/hwy/per_target.cc"
       "${simdjson}/singleheader/simdjson.cpp" "${re2}/re2/*.cc" "${re2}/util/rune.cc"
       "${re2}/util/strutil.cc")
  list(FILTER sources EXCLUDE REGEX "/(prefilter|prefilter_tree|filtered_re2|mimics_pcre)\\.cc$")
  add_library(statedict_bundled OBJECT ${sources})
  target_compile_features(statedict_bundled PRIVATE cxx_std_20)
  add_library(statedict_bundled_headers INTERFACE)
  target_link_libraries(statedict_bundled PRIVATE statedict_bundled_headers)
  target_include_directories(
    statedict_bundled_headers SYSTEM INTERFACE "${zlib}" "${libdeflate}" "${zstd}/lib" "${fmt}/include" "${highway}"
                                    "${simdjson}/singleheader" "${rapidjson}/include" "${re2}")
  target_compile_definitions(statedict_bundled_headers INTERFACE HWY_STATIC_DEFINE)
  # Its assembly would need one more language, and its symbols must not be exported.
  target_compile_definitions(statedict_bundled PRIVATE ZSTD_DISABLE_ASM ZSTDLIB_VISIBLE= ZSTDERRORLIB_VISIBILITY=)
  if(WIN32)
    target_compile_definitions(statedict_bundled PRIVATE NOMINMAX)
  elseif(APPLE)
    # Otherwise this zlib takes macOS for the classic Mac OS, and defines fdopen away.
    target_compile_definitions(statedict_bundled PRIVATE "$<$<COMPILE_LANGUAGE:C>:fdopen=fdopen>")
  endif()
  if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
    # Clang 20 and later take this version's check of format strings for no constant expression.
    target_compile_definitions(statedict_bundled_headers INTERFACE FMT_CONSTEVAL=)
  endif()
  target_compile_options(statedict_bundled PRIVATE -w)
  statedict_configure_objects(statedict_bundled)
endfunction()

statedict_bundle()

set(STATEDICT_CMAKE_PACKAGES Threads)
set(STATEDICT_DEPENDENCIES Threads::Threads "$<BUILD_INTERFACE:statedict_bundled_headers>")
set(STATEDICT_BUNDLED_OBJECTS "$<TARGET_OBJECTS:statedict_bundled>")
