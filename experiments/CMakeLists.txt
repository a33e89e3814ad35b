# SPDX-License-Identifier: Apache-2.0
set(texts "")
foreach(name Calibration Evaluation)
  string(TOLOWER llm/${name}.txt file)
  file(READ ${file} text)
  string(APPEND texts "constexpr std::string_view k${name}Text = R\"text(${text})text\";\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/default_texts.inc CONTENT "@texts@" @ONLY)

plangate_library(experiments
  cli.cpp folder.cpp greedy.cpp metrics.cpp page.cpp runner.cpp scheme.cpp settings.cpp tables.cpp
  graph/dataset.cpp graph/evaluate.cpp graph/extract.cpp graph/quantize.cpp graph/workload.cpp
  llm/assemble.cpp llm/candidate.cpp llm/equalize.cpp llm/evaluate.cpp llm/folds.cpp llm/grid.cpp
  llm/mixed.cpp llm/profile.cpp llm/texts.cpp llm/tuning_job.cpp llm/workload.cpp
  USES plangate_bench plangate_cpu plangate_yaml)
target_include_directories(plangate_experiments PRIVATE ${PROJECT_BINARY_DIR}/generated)
configure_file(../scripts/extract_model.py ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/extract_model.py COPYONLY)
plangate_hot_sources(llm/grid.cpp)
# Without this, GCC will not vectorise a loop that compares floats. No result depends on it.
set_property(SOURCE llm/grid.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-trapping-math)
plangate_tests(experiments experiments_test.cpp USES plangate_experiments)

if(TARGET plangate_float_oracle)
  plangate_library(tuning torch/algorithms.cpp torch/block.cpp torch/tune.cpp
    USES plangate_experiments plangate_float_oracle)
  target_compile_options(plangate_tuning PRIVATE -O0)
  if(PLANGATE_TESTS)
    # One test for all its cases, as libtorch is slow to start.
    add_executable(tuning_test torch/algorithms_test.cpp)
    set_target_properties(tuning_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_compile_options(tuning_test PRIVATE -O0)
    target_link_libraries(tuning_test PRIVATE plangate_tuning GTest::gtest_main)
    add_test(NAME experiments.algorithms COMMAND tuning_test)
  endif()
endif()
