# SPDX-License-Identifier: Apache-2.0
plangate_library(parsers chat.cpp parsers.cpp USES plangate_serve)
target_compile_definitions(plangate_parsers PRIVATE PLANGATE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
plangate_tests(fuzz findings_test.cpp USES plangate_parsers)

if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  add_custom_target(fuzzers)
  foreach(parser gguf safetensors plan manifest tokenizer pt2 onnx worker template request)
    add_executable(fuzz-${parser} main.cpp)
    target_compile_definitions(fuzz-${parser} PRIVATE PLANGATE_PARSER="${parser}")
    target_link_libraries(fuzz-${parser} PRIVATE plangate_parsers -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz-${parser})
  endforeach()
endif()
