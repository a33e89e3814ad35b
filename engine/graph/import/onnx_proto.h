// SPDX-License-Identifier: Apache-2.0
// ONNX's generated classes, configured as Debian builds them.
#pragma once

#define ONNX_ML 1
#define ONNX_NAMESPACE onnx
#include <onnx/onnx_pb.h>
