# SPDX-License-Identifier: Apache-2.0
# Helpers for declaring the project's libraries and tests.

# plangate_library(NAME SOURCES... [USES TARGETS...]) declares plangate_NAME.
function(plangate_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  add_library(plangate_${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(plangate_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(plangate_${name} PUBLIC ${arg_USES})
endfunction()

# Adds STEM_ISA.cpp to TARGET for each instruction set of this architecture that has such a file.
# Only those files get the flags; isa.h decides at run time which of them may be called.
function(plangate_isa_sources target stem)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(isas avx2 avx512)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    set(isas dotprod i8mm)
  endif()
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  # GCC 12 warns of its own header's _mm512_undefined.
  list(APPEND avx512 -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  set(dotprod -march=armv8.2-a+dotprod)
  set(i8mm -march=armv8.2-a+dotprod+i8mm)
  foreach(isa scalar ${isas})
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${stem}_${isa}.cpp)
      target_sources(${target} PRIVATE ${stem}_${isa}.cpp)
      set_source_files_properties(${stem}_${isa}.cpp PROPERTIES COMPILE_OPTIONS "${${isa}}")
    endif()
  endforeach()
endfunction()

# Compiles inner loops that the compiler should vectorise, in optimised builds.
function(plangate_hot_sources)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
endfunction()

# plangate_tests(NAME SOURCES... [USES TARGETS...]) builds one GoogleTest program. Its cases get
# the ctest label `unit`; suites named *Golden or *Real need outside data, and get `data`.
function(plangate_tests name)
  if(NOT PLANGATE_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  add_executable(${name}_test ${arg_UNPARSED_ARGUMENTS})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Tests spend their time in the libraries, and compile in half the time without optimisation.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${arg_USES} plangate_testing)
  set(data "*Golden.*:*Golden/*:*Real.*")
  gtest_discover_tests(${name}_test TEST_FILTER "-${data}" NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
    DISCOVERY_TIMEOUT 60 PROPERTIES LABELS unit)
  gtest_discover_tests(${name}_test TEST_FILTER "${data}" NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
    DISCOVERY_TIMEOUT 60 PROPERTIES LABELS data)
endfunction()
