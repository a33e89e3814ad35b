# SPDX-License-Identifier: Apache-2.0
# The kernels go into the program as text, to be built for whatever device is found.
set(source "")
foreach(stem math rows products steps)
  file(READ kernels/${stem}.cl text)
  string(APPEND source "R\"kernels(${text})kernels\"\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/${stem}.cl)
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/opencl_kernels.inc CONTENT "@source@" @ONLY)

find_path(PLANGATE_OPENCL_HEADERS CL/cl.h REQUIRED)
plangate_library(opencl . USES plangate_target)
target_include_directories(plangate_opencl PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_include_directories(plangate_opencl SYSTEM PUBLIC ${PLANGATE_OPENCL_HEADERS})
