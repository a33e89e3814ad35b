# SPDX-License-Identifier: Apache-2.0
# Third-party libraries. scripts/packages.txt names their Debian packages.
find_package(Threads REQUIRED)

if(PLANGATE_RUNTIME_ONLY)
  # These work from their headers alone, which suit any architecture. `unicode` is ICU's folder.
  set(headers ${PROJECT_BINARY_DIR}/headers)
  foreach(entry fmt nlohmann protozero unicode xxhash.h)
    find_path(PLANGATE_${entry}_DIR ${entry} PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
    file(COPY ${PLANGATE_${entry}_DIR}/${entry} DESTINATION ${headers})
  endforeach()
  add_library(plangate_basics INTERFACE)
  target_include_directories(plangate_basics SYSTEM INTERFACE ${headers})
  target_compile_definitions(plangate_basics INTERFACE FMT_HEADER_ONLY XXH_INLINE_ALL)
  target_link_libraries(plangate_basics INTERFACE Threads::Threads)
  return()
endif()

find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Boost CONFIG REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(oniguruma REQUIRED IMPORTED_TARGET oniguruma)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(edit REQUIRED IMPORTED_TARGET libedit)
find_path(PLANGATE_ICU_HEADERS unicode/utf8.h REQUIRED)
find_path(PLANGATE_PROTOZERO_HEADERS protozero/pbf_reader.hpp REQUIRED)

pkg_check_modules(images REQUIRED IMPORTED_TARGET libpng libturbojpeg)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET protobuf)

# ONNX's own CMake package would also link its checker and its shape inference.
find_library(PLANGATE_ONNX_PROTO onnx_proto REQUIRED)
add_library(plangate_onnx INTERFACE)
target_link_libraries(plangate_onnx INTERFACE ${PLANGATE_ONNX_PROTO} PkgConfig::protobuf)

add_library(plangate_basics INTERFACE)
target_include_directories(plangate_basics SYSTEM INTERFACE
  ${PLANGATE_ICU_HEADERS} ${PLANGATE_PROTOZERO_HEADERS})
target_link_libraries(plangate_basics INTERFACE
  fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash Threads::Threads)

if(PLANGATE_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  find_package(rapidcheck CONFIG REQUIRED)
  find_package(benchmark REQUIRED)
  include(GoogleTest)
  add_custom_target(unit_tests)
endif()
