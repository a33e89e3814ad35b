# SPDX-License-Identifier: Apache-2.0
plangate_library(oracle exact USES plangate_graph_form plangate_plan)
plangate_hot_sources(exact/math.cpp exact/matrix.cpp exact/steps.cpp)

find_library(PLANGATE_TORCH_LIBRARY torch_cpu)
find_library(PLANGATE_C10_LIBRARY c10)
find_path(PLANGATE_TORCH_HEADERS ATen/ATen.h)
if(PLANGATE_TORCH_LIBRARY AND PLANGATE_C10_LIBRARY AND PLANGATE_TORCH_HEADERS)
  plangate_library(float_oracle torch
    USES plangate_graph ${PLANGATE_TORCH_LIBRARY} ${PLANGATE_C10_LIBRARY})
  target_include_directories(plangate_float_oracle SYSTEM PUBLIC ${PLANGATE_TORCH_HEADERS})
  # Its time is spent inside libtorch, whose headers compile twice as fast this way.
  target_compile_options(plangate_float_oracle PRIVATE -O0)
else()
  message(WARNING "libtorch was not found, so there is no math gate, and no algorithm but RTN")
endif()

plangate_tests(oracle exact/math_test.cpp USES plangate_oracle)
if(PLANGATE_TESTS)
  add_test(NAME oracle.an_op_without_a_reference_does_not_compile
    COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DCOMPILER=${CMAKE_CXX_COMPILER}
      -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/newcomer -P ${CMAKE_CURRENT_SOURCE_DIR}/exact/op_needs_reference.cmake)
endif()
