# SPDX-License-Identifier: Apache-2.0
# Helpers for declaring the project's libraries and tests.

# Adds sources to TARGET. An entry is a file, or a folder that stands for its .cpp files other than
# tests, files for one instruction set, and those under EXCEPT.
# The files of a folder compile as one unit, which reads their headers once and so takes about half
# the time. A file with options of its own stays apart. ci/install compiles every file alone.
function(plangate_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "EXCEPT")
  set(sources "")
  foreach(entry ${arg_UNPARSED_ARGUMENTS})
    if(IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${entry})
      file(GLOB entry RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${entry}/*.cpp)
      list(FILTER entry EXCLUDE REGEX "_(test|scalar|avx2|avxvnni|avx512|dotprod|i8mm)\\.cpp$")
    endif()
    list(APPEND sources ${entry})
  endforeach()
  list(REMOVE_ITEM sources "" ${arg_EXCEPT})
  target_sources(${target} PRIVATE ${sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PLANGATE_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "of_${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# plangate_library(NAME SOURCES... [EXCEPT FILES...] [USES TARGETS...]) declares plangate_NAME.
function(plangate_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "EXCEPT;USES")
  add_library(plangate_${name} STATIC)
  plangate_sources(plangate_${name} ${arg_UNPARSED_ARGUMENTS} EXCEPT ${arg_EXCEPT})
  target_include_directories(plangate_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(plangate_${name} PUBLIC ${arg_USES})
endfunction()

# Adds STEM_ISA.cpp to TARGET for each instruction set of this architecture that has such a file.
# Only those files get the flags; isa.h decides at run time which of them may be called.
function(plangate_isa_sources target stem)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(isas avx2 avxvnni avx512)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    set(isas dotprod i8mm)
  endif()
  set(avx2 -mavx2 -mfma -mf16c)
  # These checks take the address of every unrolled lambda, which costs minutes for each file. The
  # scalar build of the same source keeps them.
  list(APPEND avx2 $<$<CONFIG:Sanitize>:-fno-sanitize-address-use-after-scope>
    "$<$<CONFIG:Sanitize>:-fno-sanitize=null,alignment,object-size,pointer-overflow,vptr>")
  set(avxvnni ${avx2} -mavxvnni)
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

# plangate_tests(NAME SOURCES... [USES TARGETS...]) builds one GoogleTest program, whose cases get
# the ctest label `unit`.
function(plangate_tests name)
  if(NOT PLANGATE_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  add_executable(${name}_test ${arg_UNPARSED_ARGUMENTS})
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD ${PLANGATE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Tests spend their time in the libraries, and compile in half the time without optimisation.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${arg_USES} plangate_testing)
  add_dependencies(unit_tests ${name}_test)
  gtest_discover_tests(${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_TIMEOUT 60
    PROPERTIES LABELS unit ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

# Each file is one ctest test, which shows as skipped if any case in it was.
function(plangate_python_tests)
  # Debian's own interpreter is the one that has Debian's packages.
  find_program(PLANGATE_PYTHON python3 HINTS /usr/bin)
  foreach(file ${ARGN})
    cmake_path(GET file STEM name)
    add_test(NAME python.${name}
      COMMAND ${PLANGATE_PYTHON} -B -m pytest -q -rs -p no:cacheprovider ${file})
    set_tests_properties(python.${name} PROPERTIES COST 100
      ENVIRONMENT PLANGATE=$<TARGET_FILE:plangate>
      SKIP_REGULAR_EXPRESSION "\n([0-9]+ passed, )?[0-9]+ skipped in")
  endforeach()
endfunction()
