# SPDX-License-Identifier: Apache-2.0

# plangate_add_gates(NAME MODEL model [TARGET target] [GATES gate...] [LABELS label...] [DEVICE lease]
#                    [OPTIONS option...])
# Adds the ctest test NAME.GATE for each gate, labelled `plangate`, the gate's name, and LABELS. Tests
# with one DEVICE never run together, whether in one ctest or in several.
function(plangate_add_gates name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;TARGET;DEVICE" "GATES;LABELS;OPTIONS")
  if(NOT arg_MODEL OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "plangate_add_gates(${name}) needs MODEL, and does not know: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT IS_ABSOLUTE "${arg_MODEL}" AND EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${arg_MODEL}")
    set(arg_MODEL "${CMAKE_CURRENT_SOURCE_DIR}/${arg_MODEL}")
  endif()
  if(NOT arg_GATES)
    set(arg_GATES plan codec refusals kernels forward invariance launches)
  endif()
  if(arg_TARGET)
    list(APPEND arg_OPTIONS --target ${arg_TARGET})
  endif()
  if(arg_DEVICE)
    list(APPEND arg_OPTIONS --lease ${arg_DEVICE})
  endif()
  foreach(gate ${arg_GATES})
    add_test(NAME ${name}.${gate}
      COMMAND $<TARGET_FILE:plangate::program> gate ${arg_MODEL} --only ${gate} ${arg_OPTIONS})
    set_property(TEST ${name}.${gate} PROPERTY LABELS plangate ${gate} ${arg_LABELS})
    set_property(TEST ${name}.${gate} PROPERTY RESOURCE_LOCK ${arg_DEVICE})
  endforeach()
endfunction()
