# SPDX-License-Identifier: Apache-2.0
plangate_library(oracle
  exact/math.cpp exact/matrix.cpp exact/oracle.cpp exact/references.cpp exact/steps.cpp
  USES plangate_plan)
plangate_hot_sources(exact/matrix.cpp)

plangate_tests(oracle exact/math_test.cpp USES plangate_oracle)
if(PLANGATE_TESTS)
  add_test(NAME oracle.an_op_without_a_reference_does_not_compile
    COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DCOMPILER=${CMAKE_CXX_COMPILER}
      -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/newcomer -P ${PROJECT_SOURCE_DIR}/ci/op_needs_reference.cmake)
endif()
