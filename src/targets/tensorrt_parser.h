// What TensorRT's ONNX parser takes, and what it makes of it, from the documents and sources of onnx-tensorrt.
#pragma once

#include <set>
#include <string>

#include "program/kernel_style.h"
#include "tensor/dtype.h"

namespace halfwise {

/// One release's list of operators, as scripts/targets/parser_lists.py reads it.
struct ParserList {
  int version = 0;  // 806 for 8.6
  std::set<std::string, std::less<>> lacks;
  std::set<std::string, std::less<>> without_fp16;
  std::set<std::string, std::less<>> without_bf16;

  [[nodiscard]] bool forbids(std::string_view op, DType type) const {
    return (type == DType::kF16 && without_fp16.contains(op)) || (type == DType::kBF16 && without_bf16.contains(op));
  }
};

/// The first list that is not older than `version`, since no release drops an operator. Failing that, or for 0, the
/// newest.
const ParserList& parser_list(int version);

/// `styles`, and the roundings inside the operators that the parser builds from several layers of the input's type.
KernelStyles with_parser_splits(KernelStyles styles);

}  // namespace halfwise
