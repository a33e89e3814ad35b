# SPDX-License-Identifier: Apache-2.0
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
foreach(isa scalar avx2 avxvnni)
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
  --kv f32 --only forward,invariance,launches,batch --budget 0.05 ${cache})
set_tests_properties(gate.hexagon gate.hexagon.dense gate.hexagon.draft PROPERTIES COST 200
  SKIP_REGULAR_EXPRESSION "refused \\[target-unavailable\\]")
foreach(model tiny-mtp tiny-moe)
  add_test(NAME gate.batch.${model} COMMAND plangate gate fixture:${model} --kv int8 --only batch ${cache})
endforeach()
add_test(NAME gate.batch.twins
  COMMAND plangate gate ${PROJECT_SOURCE_DIR}/fixtures/experiments/v1/output --only batch)
add_test(NAME gate.batch.xdna-model COMMAND plangate gate fixture:tiny --target xdna-model --only batch
  --budget 0.3 ${cache})
add_test(NAME gate.mutants COMMAND plangate mutants)
set_tests_properties(gate.mutants PROPERTIES COST 300)
file(GLOB tests CONFIGURE_DEPENDS *_test.py ${PROJECT_SOURCE_DIR}/ci/*_test.py)
# These need PyTorch, ggml, vendors' packages or clients, which scripts in ci install.
list(FILTER tests EXCLUDE REGEX "exported_models_test|audit_torch_test|audit_ggml_test|deploy_test|onnx_runtime_test|openai_test|evaluators_test")
plangate_python_tests(${tests})
