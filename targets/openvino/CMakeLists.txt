# SPDX-License-Identifier: Apache-2.0
# The plug-in's sources go into the program as text, to be built against the package that is found.
set(rows "")
foreach(file targets/openvino/plugin/target.cpp targets/examples/gemv.c targets/examples/gemv.h
    engine/include/plangate/plangate_target.h)
  set(file ${PROJECT_SOURCE_DIR}/${file})
  file(READ ${file} text)
  get_filename_component(name ${file} NAME)
  string(APPEND rows "{\"${name}\", R\"source(${text})source\"},\n")
endforeach()
# The examples' folder watches the other three.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS plugin/target.cpp)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/openvino_sources.inc CONTENT "@rows@" @ONLY)

plangate_library(openvino . USES plangate_target)
target_include_directories(plangate_openvino PRIVATE ${PROJECT_BINARY_DIR}/generated)
