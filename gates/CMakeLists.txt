# SPDX-License-Identifier: Apache-2.0
plangate_library(gates
  codec_gate.cpp forward_gate.cpp gate.cpp invariance_gate.cpp launches_gate.cpp plan_gate.cpp
  refusals_gate.cpp report.cpp runner.cpp transcript.cpp cli/targets.cpp
  kernels/host_cases.cpp kernels/kernels_gate.cpp kernels/make.cpp kernels/product_cases.cpp
  kernels/step_cases.cpp
  launch/auditor.cpp launch/case_file.cpp launch/expect.cpp launch/launch.cpp launch/mismatch.cpp
  launch/rig.cpp launch/shrink.cpp
  mutants/product_mutants.cpp mutants/state_mutants.cpp mutants/tamperer.cpp mutants/trial.cpp
  USES plangate_bench plangate_cpu plangate_oracle)

add_executable(plangate
  cli/gate.cpp cli/main.cpp cli/mutants.cpp cli/new_target.cpp cli/reference.cpp cli/replay.cpp)
target_include_directories(plangate PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(plangate PRIVATE plangate_gates)
add_dependencies(plangate plangate-worker)
