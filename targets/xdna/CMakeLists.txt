# SPDX-License-Identifier: Apache-2.0
plangate_library(xdna_model model USES plangate_devices)
plangate_hot_sources(model/core.cpp)
plangate_library(xdna . EXCEPT xrt_driver.cpp USES plangate_xdna_model)
plangate_tests(xdna model/model_test.cpp USES plangate_xdna_model)

function(plangate_xrt_module name)
  add_library(${name} MODULE xrt_driver.cpp ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(${name} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endfunction()

# Older releases lack a context made from an ELF file, which is what this tries to compile.
find_path(PLANGATE_XRT_HEADERS xrt/experimental/xrt_ext.h HINTS $ENV{XILINX_XRT}/include /opt/xilinx/xrt/include)
find_library(PLANGATE_XRT_LIBRARY xrt_coreutil HINTS $ENV{XILINX_XRT}/lib /opt/xilinx/xrt/lib)
if(PLANGATE_XRT_HEADERS AND PLANGATE_XRT_LIBRARY)
  include(CheckCXXSourceCompiles)
  set(CMAKE_REQUIRED_INCLUDES ${PLANGATE_XRT_HEADERS})
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  check_cxx_source_compiles("#include <xrt/xrt_hw_context.h>
    xrt::hw_context open(const xrt::device& device, const xrt::elf& elf) { return xrt::hw_context(device, elf); }"
    PLANGATE_XRT_IS_RECENT)
endif()
if(PLANGATE_XRT_IS_RECENT)
  plangate_xrt_module(plangate-xrt)
  target_include_directories(plangate-xrt SYSTEM PRIVATE ${PLANGATE_XRT_HEADERS})
  target_link_libraries(plangate-xrt PRIVATE ${PLANGATE_XRT_LIBRARY})
  add_dependencies(product plangate-xrt)
endif()

if(PLANGATE_TESTS)
  set(headers ${CMAKE_CURRENT_BINARY_DIR}/fake_headers)
  foreach(header experimental/xrt_elf experimental/xrt_ext experimental/xrt_kernel xrt_bo xrt_device
      xrt_hw_context xrt_kernel)
    file(CONFIGURE OUTPUT ${headers}/xrt/${header}.h CONTENT "#include \"targets/xdna/fake_xrt/xrt.h\"\n")
  endforeach()
  plangate_xrt_module(plangate-fake-xrt fake_xrt/xrt.cpp)
  target_include_directories(plangate-fake-xrt PRIVATE ${headers})
  target_link_libraries(plangate-fake-xrt PRIVATE plangate_xdna_model)
endif()
