#include "targets/tensorrt_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tables/tensorrt.h"

namespace halfwise {

const ParserList& parser_list(int version) {
  static const std::vector<ParserList> kLists = [] {
    std::vector<ParserList> lists;
    for (const nlohmann::json& row : nlohmann::json::parse(tables::tensorrt)) {
      ParserList& list = lists.emplace_back();
      row.at("version").get_to(list.version);
      row.at("lacks").get_to(list.lacks);
      row.at("without_fp16").get_to(list.without_fp16);
      row.at("without_bf16").get_to(list.without_bf16);
    }
    return lists;
  }();
  const auto found = std::ranges::lower_bound(kLists, version, {}, &ParserList::version);
  return version == 0 || found == kLists.end() ? kLists.back() : *found;
}

KernelStyles with_parser_splits(KernelStyles styles) {
  for (const char* op : {"Celu", "GRU", "GlobalLpPool", "HardSwish", "LSTM", "LogSoftmax", "LpNormalization", "LpPool",
                         "Mean", "MeanVarianceNormalization", "Mish", "RNN", "ReduceL1", "ReduceL2", "ReduceLogSum",
                         "ReduceLogSumExp", "ReduceSumSquare", "Shrink", "Sum"}) {
    KernelStyle& style = styles.by_operator[op];
    style.steps = style.sums = style.squares = true;
  }
  for (const char* op : {"LogSoftmax", "ReduceLogSumExp"}) styles.by_operator[op].literal = true;
  styles.by_operator["Gemm"].parameters = true;
  return styles;
}

}  // namespace halfwise
