# SPDX-License-Identifier: Apache-2.0
cmake_minimum_required(VERSION 3.16)
project(@NAME@ C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_library(@NAME@ MODULE @SOURCES@)
set_target_properties(@NAME@ PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_compile_definitions(@NAME@ PRIVATE TARGET_NAME="@NAME@")
# Without -ffp-contract=off, a compiler may fuse a multiply and an add, and change the last bit.
target_compile_options(@NAME@ PRIVATE -g -Wall -Wextra -ffp-contract=off)
target_link_libraries(@NAME@ PRIVATE m)
