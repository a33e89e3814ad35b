# SPDX-License-Identifier: Apache-2.0
add_library(plangate_bridge MODULE bridge.cpp)
target_link_libraries(plangate_bridge PRIVATE plangate_api)
set_target_properties(plangate_bridge PROPERTIES INSTALL_RPATH $ORIGIN
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_dependencies(product plangate_bridge)

# With PYTHONPATH=build/python, the package runs from the checkout, laid out as it is in a wheel.
if(PLANGATE_TESTS)
  set(package ${PROJECT_BINARY_DIR}/python/plangate)
  file(MAKE_DIRECTORY ${package}/native)
  file(GLOB modules RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/plangate CONFIGURE_DEPENDS plangate/*.py)
  foreach(module ${modules})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/plangate/${module} ${package}/${module} SYMBOLIC)
  endforeach()
  foreach(folder bin lib)
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/${folder} ${package}/native/${folder} SYMBOLIC)
  endforeach()
endif()
