# SPDX-License-Identifier: Apache-2.0
set(yaml_sources base/yaml.cpp base/yaml_reader.cpp)
plangate_library(core base contract EXCEPT ${yaml_sources} USES plangate_basics)
set_source_files_properties(base/version.cpp PROPERTIES
  COMPILE_DEFINITIONS PLANGATE_VERSION="${PROJECT_VERSION}")
plangate_library(container container USES plangate_core)
plangate_library(plan plan USES plangate_container)
plangate_library(program program USES plangate_plan)
plangate_library(target target target/worker host USES plangate_program ${CMAKE_DL_LIBS})
plangate_isa_sources(plangate_target host/kernels)
plangate_library(model runtime USES plangate_target)
plangate_hot_sources(container/tiles.cpp host/planes.cpp quantize/exact.cpp quantize/nearest.cpp)
# The first two read slow libraries and seldom change. The others bring in names that would clash.
set_source_files_properties(base/json_parse.cpp cli/command.cpp cli/graph_text.cpp cli/infer.cpp cli/line_reader.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(PLANGATE_RUNTIME_ONLY)
  return()
endif()

plangate_library(yaml ${yaml_sources} USES plangate_core yaml-cpp)
plangate_library(signed target/signed USES plangate_target PkgConfig::sodium)
plangate_library(quantize quantize USES plangate_container)
plangate_library(text text text/jinja USES plangate_plan PkgConfig::oniguruma PkgConfig::utf8proc)
plangate_library(draft draft USES plangate_model plangate_text)
plangate_library(import import export USES plangate_quantize plangate_text)
plangate_hot_sources(export/gguf_blocks.cpp import/gguf_blocks.cpp import/source.cpp
  import/tensor_encoder.cpp)
plangate_library(hub hub USES plangate_import CURL::libcurl PkgConfig::sodium)
plangate_library(graph_form graph/graph.cpp USES plangate_container)
plangate_library(graph graph graph/export graph/import graph/session EXCEPT graph/graph.cpp
  USES plangate_graph_form plangate_import plangate_model plangate_onnx plangate_yaml PkgConfig::images
  PkgConfig::zip)
plangate_hot_sources(graph/host_ops.cpp graph/matrix_op.cpp graph/session/session.cpp)
# Tables of small lambdas, which compile in a third of the time this way.
set_property(SOURCE graph/import/aten.cpp graph/import/onnx_operators.cpp
  graph/import/onnx_layers.cpp graph/import/onnx_quantised.cpp APPEND PROPERTY COMPILE_OPTIONS -O0)
file(GLOB vendor_tools CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/scripts/plangate_vendors/*.py)
foreach(file ${vendor_tools})
  get_filename_component(name ${file} NAME)
  configure_file(${file} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/plangate_vendors/${name} COPYONLY)
endforeach()
plangate_library(open open USES plangate_draft plangate_graph plangate_hub plangate_model plangate_signed)
plangate_library(serve serve EXCEPT serve/api.cpp serve/http.cpp USES plangate_open)
plangate_library(http serve/api.cpp serve/http.cpp USES plangate_serve Boost::headers)
# Beast's templates take twice as long at -O2, and a server's time is not spent in them.
set_property(SOURCE serve/http.cpp APPEND PROPERTY COMPILE_OPTIONS -O1)
plangate_library(cli cli USES plangate_http CLI11::CLI11 PkgConfig::edit)

file(GLOB_RECURSE tests CONFIGURE_DEPENDS *_test.cpp)
plangate_tests(engine ${tests} USES plangate_serve plangate_oracle rapidcheck_gtest)
