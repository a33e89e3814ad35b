# SPDX-License-Identifier: Apache-2.0
plangate_library(bench . cost EXCEPT kernels_benchmark.cpp sequences_benchmark.cpp
  USES plangate_open plangate_fixtures plangate_registry Boost::headers)
# It reads a slow library and seldom changes.
set_source_files_properties(statistics.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
plangate_library(bench_cli cli USES plangate_bench plangate_cli)

if(PLANGATE_TESTS)
  add_executable(plangate-kernels kernels_benchmark.cpp)
  target_link_libraries(plangate-kernels PRIVATE plangate_cpu benchmark::benchmark)
  add_test(NAME bench.kernels COMMAND plangate-kernels --benchmark_min_time=0.001)
  add_executable(plangate-sequences sequences_benchmark.cpp)
  target_link_libraries(plangate-sequences PRIVATE plangate_bench plangate_cpu)
  add_test(NAME bench.sequences
    COMMAND plangate-sequences ${PROJECT_SOURCE_DIR}/fixtures/demo 2)
endif()
plangate_tests(bench cost/fit_test.cpp statistics_test.cpp USES plangate_bench)
