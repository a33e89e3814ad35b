# SPDX-License-Identifier: Apache-2.0
cmake_minimum_required(VERSION 3.25)
project(plangate VERSION 0.1.0 LANGUAGES C CXX)

option(PLANGATE_TESTS "Build the tests and the kernel benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(PLANGATE_WERROR "Treat warnings as errors" OFF)
option(PLANGATE_UNITY "Compile the files of each folder as one unit" ON)
option(PLANGATE_RUNTIME_ONLY "Build only what runs a pack, with no library but libstdc++" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# One arithmetic: the compiler may never fuse or reorder float operations.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-semantic-interposition -Wall -Wextra -Wshadow
  -Wno-missing-field-initializers -Wno-psabi $<$<BOOL:${PLANGATE_WERROR}>:-Werror>)

# A project that takes this one in may name no build type, and the kernels are useless unoptimised.
add_compile_options($<$<CONFIG:>:-O2>)

include(scripts/cmake/gate_table.cmake)
include(scripts/cmake/parts.cmake)
include(scripts/cmake/dependencies.cmake)

# The program, and whatever of its kernel sets and modules this machine can build.
add_custom_target(product ALL)

add_subdirectory(engine)
add_subdirectory(targets)
add_executable(plangate-logits gates/cli/logits_main.cpp)
target_link_libraries(plangate-logits PRIVATE plangate_model plangate_cpu)
if(NOT PLANGATE_RUNTIME_ONLY)
  add_subdirectory(oracle)
  add_subdirectory(fixtures)
  add_subdirectory(bench)
  add_subdirectory(gates)
  if(PROJECT_IS_TOP_LEVEL)
    include(scripts/cmake/install.cmake)
  endif()
endif()
