# SPDX-License-Identifier: Apache-2.0
add_executable(plangate cli/main.cpp cli/targets.cpp)
target_link_libraries(plangate PRIVATE plangate_cli plangate_cpu plangate_fixtures plangate_oracle)
