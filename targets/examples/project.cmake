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

# ctest runs the policy, and leaves its report in the build's folder. A policy's paths are taken from
# its own folder, so it is copied to where the plug-in is built.
enable_testing()
configure_file(policy.yaml policy.yaml COPYONLY)
find_package(plangate QUIET)
if(plangate_FOUND)
  plangate_add_gates(gates POLICY ${CMAKE_CURRENT_BINARY_DIR}/policy.yaml REPORT report)
else()
  message(STATUS "ctest has no gates to run: install plangate's Debian package, or set "
    "CMAKE_PREFIX_PATH to plangate's build folder")
endif()
