# SPDX-License-Identifier: Apache-2.0
# Adds an op to a copy of ops.h, and requires that the oracle then fails to compile.
file(READ ${SOURCE}/engine/contract/ops.h text)
string(REPLACE "kCount," "kNewcomer, kCount," text "${text}")
file(WRITE ${SCRATCH}/engine/contract/ops.h "${text}")
execute_process(
  COMMAND ${COMPILER} -std=c++20 -fsyntax-only -I${SCRATCH} -I${SOURCE}
    ${SOURCE}/oracle/exact/oracle.cpp
  RESULT_VARIABLE status ERROR_VARIABLE errors)
if(status EQUAL 0 OR NOT errors MATCHES "an op has no reference in the exact oracle")
  message(FATAL_ERROR "an op with no reference was not stopped:\n${errors}")
endif()
