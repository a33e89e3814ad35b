# SPDX-License-Identifier: Apache-2.0
plangate_library(gates
  codec_gate.cpp forward_gate.cpp gate.cpp invariance_gate.cpp kv_gate.cpp launches_gate.cpp
  plan_gate.cpp report.cpp runner.cpp transcript.cpp cli/services.cpp cli/subject.cpp cli/targets.cpp
  graph/edges_gate.cpp graph/graph_gates.cpp graph/math_gate.cpp
  refusals/device_cases.cpp refusals/experiment_cases.cpp
  refusals/refusals_gate.cpp refusals/source_cases.cpp
  refusals/target_cases.cpp
  kernels/host_cases.cpp kernels/kernels_gate.cpp kernels/make.cpp kernels/product_cases.cpp
  kernels/buffer_cases.cpp kernels/step_cases.cpp
  launch/auditor.cpp launch/case_file.cpp launch/expect.cpp launch/launch.cpp launch/mismatch.cpp
  launch/rig.cpp launch/shrink.cpp
  refusals/release_cases.cpp
  release/matrix.cpp release/page.cpp release/policy.cpp release/report_folder.cpp release/signoff.cpp
  release/standing.cpp release/summaries.cpp
  cost/baseline.cpp cost/cost_gate.cpp cost/sampler.cpp
  draft/draft_gate.cpp draft/scripts.cpp
  math/baseline.cpp math/closeness.cpp math/math_gate.cpp
  mutants/draft_mutants.cpp mutants/product_mutants.cpp mutants/rotation_mutants.cpp
  mutants/state_mutants.cpp mutants/tamperer.cpp mutants/trial.cpp
  USES plangate_cpu plangate_experiments plangate_oracle)

add_executable(plangate
  cli/gate.cpp cli/lease.cpp cli/main.cpp cli/mutants.cpp cli/new_target.cpp cli/reference.cpp
  cli/release.cpp cli/replay.cpp)
add_executable(plangate::program ALIAS plangate)
target_include_directories(plangate PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(plangate PRIVATE plangate_gates)
add_dependencies(plangate plangate-worker)
add_dependencies(product plangate)

if(TARGET plangate_float_oracle)
  add_executable(plangate-torch cli/torch_main.cpp)
  target_link_libraries(plangate-torch PRIVATE plangate_cli plangate_fixtures plangate_tuning)
  add_dependencies(plangate plangate-torch)
endif()

plangate_tests(gates gates_test.cpp USES plangate_gates)
if(PLANGATE_TESTS)
  plangate_library(testing testing.cpp
    USES plangate_fixtures plangate_model plangate_cpu GTest::gtest_main)

  set(cache --cache-dir ${PROJECT_BINARY_DIR}/packs)
  plangate_add_gates(gate MODEL fixture:tiny GATES plan codec refusals kernels forward invariance launches math
    OPTIONS ${cache})
  foreach(weights i4 float)
    add_test(NAME gate.dense.${weights} COMMAND plangate gate fixture:tiny-dense --weights ${weights}
      --kv f32 --only plan,codec,forward,invariance,launches ${cache})
  endforeach()
  foreach(model rotated moe)
    add_test(NAME gate.${model} COMMAND plangate gate fixture:tiny-${model}
      --only plan,codec,kernels,forward,invariance,launches,math --budget 0.3 ${cache})
  endforeach()
  foreach(isa scalar avx2)
    add_test(NAME gate.kernels.${isa}
      COMMAND plangate gate fixture:tiny --only kernels --target cpu:${isa} ${cache})
    set_tests_properties(gate.kernels.${isa} PROPERTIES SKIP_REGULAR_EXPRESSION "\\[isa-unavailable\\]")
  endforeach()
  add_test(NAME gate.draft COMMAND plangate gate fixture:tiny-mtp --only draft --draft-tau 0 ${cache})
  add_test(NAME gate.draft.moe COMMAND plangate gate fixture:tiny-moe --only draft --budget 0.3 ${cache})
  add_test(NAME gate.kv COMMAND plangate gate fixture:tiny-dense --kv int8
    --only forward,invariance,launches,draft,kv --budget 0.5 ${cache})
  add_test(NAME gate.hexagon.draft COMMAND plangate gate fixture:tiny-mtp --target hexagon --kv int8
    --only draft --budget 0.05 ${cache})
  add_test(NAME gate.xdna-model COMMAND plangate gate fixture:tiny --target xdna-model ${cache})
  add_test(NAME gate.xdna-model.moe COMMAND plangate gate fixture:tiny-moe --target xdna-model
    --only forward,launches,cost --budget 0.3 ${cache})
  add_test(NAME gate.hexagon COMMAND plangate gate fixture:tiny --target hexagon --budget 0.08 ${cache})
  add_test(NAME gate.hexagon.dense COMMAND plangate gate fixture:tiny-dense --target hexagon --weights i4
    --kv f32 --only forward,invariance,launches --budget 0.05 ${cache})
  set_tests_properties(gate.hexagon gate.hexagon.dense gate.hexagon.draft PROPERTIES COST 200
    SKIP_REGULAR_EXPRESSION "refused \\[target-unavailable\\]")
  add_test(NAME gate.mutants COMMAND plangate mutants)
  plangate_python_tests(cli/commands_test.py cli/cost_test.py cli/draft_test.py cli/hexagon_test.py cli/hub_test.py
    cli/experiment_test.py cli/run_file_test.py
    cli/graph_test.py cli/hardening_test.py cli/release_test.py cli/release_inputs_test.py cli/shards_test.py
    cli/lease_test.py cli/math_test.py cli/plugins_test.py cli/q4nx_test.py cli/real_model_test.py
    cli/rotation_test.py cli/signing_test.py cli/xdna_test.py ../ci/check_sources_test.py)
endif()
