# SPDX-License-Identifier: Apache-2.0
plangate_library(oracle
  exact/math.cpp exact/matrix.cpp exact/oracle.cpp exact/references.cpp exact/steps.cpp
  USES plangate_plan)
plangate_hot_sources(exact/matrix.cpp)
