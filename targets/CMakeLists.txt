# SPDX-License-Identifier: Apache-2.0
plangate_library(cpu cpu USES plangate_target)
plangate_isa_sources(plangate_cpu cpu/gemv)
plangate_hot_sources(cpu/flat_gemv.cpp cpu/gemv.cpp cpu/gemv_scalar.cpp)

add_executable(plangate-worker worker/main.cpp)
target_link_libraries(plangate-worker PRIVATE plangate_cpu)

if(PLANGATE_RUNTIME_ONLY)
  return()
endif()

# The built-in device profiles go into the program as text.
set(rows "")
foreach(profile hexagon/snapdragon-x xdna/strix xdna/published)
  string(REPLACE "/" "/devices/" file ${profile}.yaml)
  string(REPLACE "/" "\", \"" names ${profile})
  file(READ ${file} text)
  string(APPEND rows "{\"${names}\", R\"yaml(${text})yaml\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/device_profiles.inc CONTENT "@rows@" @ONLY)
plangate_library(devices profiles USES plangate_signed plangate_yaml)
target_include_directories(plangate_devices PRIVATE ${PROJECT_BINARY_DIR}/generated)

# The registry links plangate_NAME from each folder NAME that declares it.
set(built_in plangate_cpu)
file(GLOB folders RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */CMakeLists.txt)
list(TRANSFORM folders REPLACE "/.*" "")
foreach(folder ${folders})
  add_subdirectory(${folder})
  list(APPEND built_in $<TARGET_NAME_IF_EXISTS:plangate_${folder}>)
endforeach()
plangate_library(registry registry USES ${built_in})
