# SPDX-License-Identifier: Apache-2.0
add_library(plangate_api SHARED)
plangate_sources(plangate_api .)
add_library(plangate::plangate ALIAS plangate_api)
set_target_properties(plangate_api PROPERTIES OUTPUT_NAME plangate EXPORT_NAME plangate SOVERSION 1
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_compile_features(plangate_api PUBLIC cxx_std_20)
target_include_directories(plangate_api INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/engine/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(plangate_api PRIVATE plangate_gates)
target_link_options(plangate_api PRIVATE LINKER:--exclude-libs,ALL)
# The library starts the programs. Its unit tests do not, and those are slow to build with sanitizers.
if(NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  add_dependencies(plangate_api plangate)
endif()
add_dependencies(product plangate_api)

if(PLANGATE_TESTS)
  add_subdirectory(examples)
  plangate_tests(library library_test.cpp USES plangate_api)
endif()
