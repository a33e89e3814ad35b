# SPDX-License-Identifier: Apache-2.0
# A project of a user's. It takes plangate from an installation, or with -DPLANGATE_GIT=URL, builds it.
cmake_minimum_required(VERSION 3.25)
project(plangate_examples LANGUAGES CXX)

if(PLANGATE_GIT)
  include(FetchContent)
  FetchContent_Declare(plangate GIT_REPOSITORY ${PLANGATE_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(plangate)
elseif(NOT TARGET plangate::plangate)
  find_package(plangate REQUIRED)
endif()

foreach(example gate_and_generate together top_k)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE plangate::plangate)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  enable_testing()
  plangate_add_gates(tiny MODEL fixture:tiny GATES plan forward launches LABELS quick DEVICE board0)
endif()
