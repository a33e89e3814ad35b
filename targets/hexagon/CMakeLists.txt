# SPDX-License-Identifier: Apache-2.0
plangate_library(hexagon cost_model.cpp hexagon_target.cpp packets.cpp USES plangate_devices)
plangate_tests(hexagon hexagon_test.cpp USES plangate_hexagon)

find_program(PLANGATE_HEXAGON_CXX clang++-19)
find_program(PLANGATE_HEXAGON_LINKER ld.lld-19)
if(NOT PLANGATE_HEXAGON_CXX OR NOT PLANGATE_HEXAGON_LINKER)
  message(STATUS "clang-19 or lld-19 was not found, so --target hexagon will be refused")
  return()
endif()

# No vectoriser: it would turn float loops into HVX floats, which are not IEEE.
set(flags --target=hexagon-unknown-linux-musl -mhvx-length=128b -std=c++20 -O2 -ffp-contract=off
  -fno-vectorize -fno-slp-vectorize -ffreestanding -fno-exceptions -fno-rtti -fno-pic -G0 -nostdlibinc
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers -I${PROJECT_SOURCE_DIR}
  -I${PROJECT_SOURCE_DIR}/engine/include/plangate)
if(PLANGATE_WERROR)
  list(APPEND flags -Werror)
endif()
list(JOIN flags " " flag_text)

# The same source is also built for v67, where an instruction that QEMU lacks fails to compile.
foreach(version v73 v67)
  set(objects "")
  set(commands "")
  foreach(stem attention delta_net dma gemv objects programs scalar_math submit system worker)
    set(source ${CMAKE_CURRENT_SOURCE_DIR}/device/${stem}.cpp)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${stem}.${version}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
      COMMAND ${PLANGATE_HEXAGON_CXX} ${flags} -mcpu=hexagon${version} -mhvx=${version}
        -MD -MF ${object}.d -c ${source} -o ${object})
    list(APPEND objects ${object})
    list(APPEND commands "{\"directory\": \"${CMAKE_CURRENT_BINARY_DIR}\", \"file\": \"${source}\",
  \"command\": \"${PLANGATE_HEXAGON_CXX} ${flag_text} -mcpu=hexagonv67 -mhvx=v67 -o ${object} -c ${source}\"}")
  endforeach()
  foreach(stem call rows)
    set(source ${PROJECT_SOURCE_DIR}/targets/examples/program/${stem}.c)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${stem}.${version}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
      COMMAND ${PLANGATE_HEXAGON_CXX} ${flags} -xc -std=c11 -I${CMAKE_CURRENT_SOURCE_DIR}/device/libc
        -mcpu=hexagon${version} -mhvx=${version} -MD -MF ${object}.d -c ${source} -o ${object})
    list(APPEND objects ${object})
  endforeach()
  add_custom_command(OUTPUT worker.${version}.elf DEPENDS ${objects} VERBATIM
    COMMAND ${PLANGATE_HEXAGON_LINKER} -static ${objects} -o worker.${version}.elf)
endforeach()
list(JOIN commands ",\n" commands)
file(CONFIGURE OUTPUT compile_commands.json CONTENT "[@commands@]\n" @ONLY)

set(set ${PROJECT_BINARY_DIR}/kernels/hexagon)
set(key ${PROJECT_BINARY_DIR}/keys/build)
add_custom_command(OUTPUT ${key}.key ${key}.pub VERBATIM
  COMMAND ${CMAKE_COMMAND} -E rm -f ${key}.key ${key}.pub
  COMMAND plangate keygen -o ${key})
add_custom_command(OUTPUT ${set}/manifest.json.minisig VERBATIM
  DEPENDS worker.v73.elf manifest.json ${key}.key
  COMMAND ${CMAKE_COMMAND} -E make_directory ${set}
  COMMAND ${CMAKE_COMMAND} -E copy worker.v73.elf ${set}/worker.elf
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/manifest.json ${set}
  COMMAND plangate sign ${set} --key ${key}.key)
add_custom_target(hexagon_kernels DEPENDS ${set}/manifest.json.minisig)
add_custom_target(hexagon_v67 ALL DEPENDS worker.v67.elf)
add_dependencies(product hexagon_kernels)
