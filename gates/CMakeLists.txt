# SPDX-License-Identifier: Apache-2.0
plangate_library(report launch report USES plangate_oracle plangate_target plangate_text)
add_subdirectory(experiments)
plangate_library(gates runner checks checks/cost checks/draft checks/graph checks/kernels checks/math
  mutants release refusals USES plangate_experiments plangate_registry)

add_executable(plangate)
plangate_sources(plangate cli EXCEPT cli/logits_main.cpp cli/torch_main.cpp)
add_executable(plangate::program ALIAS plangate)
target_include_directories(plangate PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(plangate PRIVATE plangate_gates plangate_bench_cli)
add_dependencies(plangate plangate-worker)
add_dependencies(product plangate)

if(TARGET plangate_float_oracle)
  add_executable(plangate-torch cli/torch_main.cpp)
  target_link_libraries(plangate-torch PRIVATE plangate_cli plangate_fixtures plangate_tuning)
  add_dependencies(plangate plangate-torch)
endif()

add_subdirectory(library)
file(GLOB_RECURSE tests CONFIGURE_DEPENDS checks/*_test.cpp e2e/*_test.cpp)
plangate_tests(gates ${tests} USES plangate_gates)
if(PLANGATE_TESTS)
  add_subdirectory(e2e)
endif()
if(PLANGATE_TESTS OR CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  add_subdirectory(fuzz)
endif()
