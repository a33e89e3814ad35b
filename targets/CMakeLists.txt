# SPDX-License-Identifier: Apache-2.0
plangate_library(cpu cpu/cpu_target.cpp cpu/gemv.cpp cpu/gemv_kernels.cpp USES plangate_target)
plangate_isa_sources(plangate_cpu cpu/gemv)
plangate_hot_sources(cpu/gemv_scalar.cpp)

add_executable(plangate-worker worker/main.cpp)
target_link_libraries(plangate-worker PRIVATE plangate_cpu)

if(NOT PLANGATE_RUNTIME_ONLY)
  add_subdirectory(examples)
endif()
