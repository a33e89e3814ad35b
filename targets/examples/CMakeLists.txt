# SPDX-License-Identifier: Apache-2.0
# The examples are built for the tests, and their text goes into the program for `new-target`.
if(PLANGATE_TESTS)
  add_library(example_gemv_only MODULE gemv.c gemv_only/target.c)
  add_library(example_all_ops MODULE gemv.c all_ops/steps.c all_ops/target.c)
  add_library(example_program MODULE gemv.c all_ops/steps.c all_ops/target.c program/call.c program/program.c
    program/rows.c)
  foreach(example example_gemv_only example_all_ops example_program)
    target_include_directories(${example} PRIVATE . all_ops ${PROJECT_SOURCE_DIR}/engine/include/plangate)
    target_compile_definitions(${example} PRIVATE TARGET_NAME="${example}")
    target_compile_options(${example} PRIVATE -O3)
    target_link_libraries(${example} PRIVATE m)
  endforeach()
endif()

set(rows "")
foreach(file ../../engine/include/plangate/plangate_target.h gemv.c gemv.h tensors.h project.cmake project.md
    project.policy.yaml project.workflow.yaml
    gemv_only/target.c all_ops/target.c all_ops/steps.c all_ops/steps.h
    ../../engine/include/plangate/plangate_program.h program/call.c program/call.h program/floats.h
    program/program.c program/rows.c program/weights.h)
  file(READ ${file} text)
  string(REPLACE "../../engine/include/plangate/" "" name ${file})
  string(APPEND rows "{\"${name}\", R\"example(${text})example\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/example_files.inc CONTENT "@rows@" @ONLY)
