# SPDX-License-Identifier: Apache-2.0
plangate_library(core
  core/files.cpp core/forward.cpp core/hash.cpp core/html.cpp core/isa.cpp core/json.cpp
  core/json_parse.cpp core/output.cpp core/pages.cpp core/process.cpp core/progress.cpp core/refusal.cpp
  core/thread_pool.cpp core/utf8.cpp
  USES plangate_basics)
plangate_library(container
  container/container.cpp container/format.cpp container/safetensors.cpp container/tiles.cpp
  container/writer.cpp
  USES plangate_core)
plangate_library(plan
  plan/config.cpp plan/derive.cpp plan/pack.cpp plan/plan.cpp plan/plan_json.cpp
  plan/tensor_table.cpp plan/validate.cpp
  USES plangate_container)
plangate_library(target
  target/guarded.cpp target/kernel_table.cpp target/lease.cpp target/listed.cpp target/op.cpp
  target/plugin.cpp target/target.cpp
  target/host/attention.cpp target/host/delta_net.cpp target/host/host_target.cpp
  target/host/kernels.cpp target/worker/client.cpp target/worker/server.cpp target/worker/wire.cpp
  USES plangate_plan ${CMAKE_DL_LIBS})
plangate_isa_sources(plangate_target target/host/kernels)
plangate_library(model
  model/attention.cpp model/delta_net.cpp model/engine.cpp model/experts.cpp
  model/feed_forward.cpp model/model.cpp model/planes.cpp model/projector.cpp model/routes.cpp
  model/runtime.cpp model/sequence_state.cpp model/weights.cpp
  USES plangate_target)
plangate_hot_sources(container/tiles.cpp model/planes.cpp quantize/exact.cpp quantize/nearest.cpp)

if(PLANGATE_RUNTIME_ONLY)
  return()
endif()

plangate_library(yaml core/yaml.cpp core/yaml_reader.cpp USES plangate_core yaml-cpp)
plangate_library(signed target/signed/kernel_set.cpp target/signed/minisign.cpp
  USES plangate_target PkgConfig::sodium)
plangate_library(quantize quantize/exact.cpp quantize/nearest.cpp USES plangate_container)
plangate_library(text
  text/generate.cpp text/perplexity.cpp text/spec.cpp text/tokenizer.cpp text/unicode.cpp
  USES plangate_plan PkgConfig::pcre2 PkgConfig::utf8proc)
plangate_library(draft draft/draft_loop.cpp draft/drafter.cpp USES plangate_text)
plangate_library(import
  import/gguf_blocks.cpp import/gguf_file.cpp import/gguf_model.cpp import/gguf_names.cpp
  import/gguf_rotation.cpp import/gguf_tokenizer.cpp import/hf_config.cpp import/hf_files.cpp
  import/hf_model.cpp import/hf_tokenizer.cpp import/open.cpp import/packer.cpp import/pb16i.cpp
  import/q4nx_chunks.cpp import/q4nx_model.cpp import/recipe.cpp import/rope.cpp
  import/sentencepiece.cpp import/source.cpp import/tensor_encoder.cpp
  export/gguf_blocks.cpp export/gguf_export.cpp export/gguf_keys.cpp export/gguf_writer.cpp
  USES plangate_quantize plangate_text)
plangate_hot_sources(export/gguf_blocks.cpp import/gguf_blocks.cpp import/source.cpp
  import/tensor_encoder.cpp)
plangate_library(hub hub/http.cpp hub/hub.cpp hub/pack_cache.cpp hub/repository.cpp
  USES plangate_import CURL::libcurl PkgConfig::sodium)
plangate_library(graph
  graph/check.cpp graph/executor.cpp graph/graph.cpp graph/host_ops.cpp graph/image.cpp
  graph/inference.cpp graph/matrix_op.cpp graph/pack.cpp graph/passes.cpp graph/plan_json.cpp
  graph/samples.cpp graph/session.cpp
  graph/import/aten.cpp graph/import/aten_call.cpp graph/import/builder.cpp
  graph/import/builder_math.cpp graph/import/onnx.cpp graph/import/onnx_operators.cpp
  graph/import/open.cpp graph/import/pt2.cpp graph/import/zip.cpp
  USES plangate_import plangate_model plangate_onnx plangate_yaml PkgConfig::images)
plangate_hot_sources(graph/host_ops.cpp graph/matrix_op.cpp graph/session.cpp)
# Tables of small lambdas, which compile in a third of the time this way.
set_property(SOURCE graph/import/aten.cpp graph/import/onnx_operators.cpp APPEND PROPERTY COMPILE_OPTIONS -O0)
plangate_library(cli
  cli/command.cpp cli/export.cpp cli/inspect.cpp cli/model_options.cpp cli/pack.cpp
  cli/perplexity.cpp cli/plan.cpp cli/run.cpp cli/signing.cpp cli/tokenize.cpp
    cli/graph_text.cpp cli/infer.cpp cli/torch.cpp
  USES plangate_draft plangate_graph plangate_hub plangate_model plangate_signed CLI11::CLI11)
set_source_files_properties(cli/command.cpp PROPERTIES
  COMPILE_DEFINITIONS PLANGATE_VERSION="${PROJECT_VERSION}")

plangate_tests(engine
  container/tiles_test.cpp core/core_test.cpp draft/draft_test.cpp export/export_test.cpp
  import/import_test.cpp model/engine_test.cpp plan/plan_test.cpp text/text_test.cpp
  graph/import/onnx_test.cpp
  USES plangate_draft plangate_graph plangate_oracle rapidcheck_gtest)
