#include "targets/kernel_table.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "base/error.h"
#include "base/files.h"
#include "tables/onnxruntime.h"
#include "tables/webgpu.h"
#include "targets/tensorrt_parser.h"

namespace halfwise {
namespace {

KernelStyle parse_style(const nlohmann::json& json) {
  constexpr int kMostTerms = 256;
  static const std::map<std::string, bool KernelStyle::*> kFlags = {{"sums", &KernelStyle::sums},
                                                                    {"means", &KernelStyle::means},
                                                                    {"variances", &KernelStyle::variances},
                                                                    {"squares", &KernelStyle::squares},
                                                                    {"parameters", &KernelStyle::parameters},
                                                                    {"steps", &KernelStyle::steps},
                                                                    {"formulas", &KernelStyle::formulas},
                                                                    {"base_two", &KernelStyle::base_two}};
  KernelStyle style{json.value("sum_block", 0), json.value("sum_lanes", 1)};
  const auto is_count = [](int count) {
    return std::has_single_bit(static_cast<unsigned>(count)) && count > 0 && count <= kMostTerms;
  };
  if ((style.sum_block != 0 && !is_count(style.sum_block)) || !is_count(style.sum_lanes))
    throw std::invalid_argument("a sum_block or a sum_lanes is not a power of two up to 256");
  for (const std::string& flag : json.value("flags", std::vector<std::string>())) {
    if (!kFlags.contains(flag)) throw std::invalid_argument("there is no flag " + flag);
    style.*kFlags.at(flag) = true;
  }
  return style;
}

KernelTable parse_table(std::string_view text) {
  const nlohmann::json json = nlohmann::json::parse(text);
  KernelTable table;
  json.at("target").get_to(table.target);
  json.at("runtime").get_to(table.styles.runtime);
  json.at("newest_opset").get_to(table.newest_opset);
  json.at("newest_ir_version").get_to(table.newest_ir_version);
  const auto names = [&](const char* key) {
    const auto listed = json.at(key).get<std::vector<std::string>>();
    return std::set<std::string, std::less<>>(listed.begin(), listed.end());
  };
  table.invalid_in_fp16 = names("invalid_in_fp16");
  table.faults = names("faults");
  table.styles.fusions = names("fusions");
  for (const auto& entry : json.at("styles").items())
    table.styles.by_operator[entry.key()] = parse_style(entry.value());
  for (const auto& entry : json.at("kernels").items()) {
    for (const auto& [name, type] : {std::pair("fp32", DType::kF32), {"fp16", DType::kF16}, {"bf16", DType::kBF16}})
      table.kernels[{entry.key(), type}] = entry.value().value(name, KernelTable::Opsets());
  }
  if (table.target != "onnxruntime" && table.target != "webgpu")
    throw std::invalid_argument("its target is neither onnxruntime nor webgpu");
  return table;
}

const KernelTable& table_of(std::string_view text) {
  static std::mutex mutex;
  static std::map<std::string, KernelTable, std::less<>> tables;
  const std::scoped_lock lock(mutex);
  const auto known = tables.find(text);
  return (known != tables.end() ? known : tables.emplace(text, parse_table(text)).first)->second;
}

}  // namespace

bool KernelTable::has_kernel(std::string_view domain, std::string_view op, int64_t opset, DType type) const {
  const auto found = kernels.find({domain.empty() ? std::string(op) : fmt::format("{}.{}", domain, op), type});
  const int64_t version = domain.empty() ? std::min(opset, newest_opset) : 1;
  return found != kernels.end() &&
         std::ranges::any_of(found->second, [&](const auto& run) { return run[0] <= version && version <= run[1]; });
}

const KernelTable& built_in_table(std::string_view target) {
  return table_of(target == "webgpu" ? tables::webgpu : tables::onnxruntime);
}

const KernelTable& portable_table() {
  static const KernelTable kTable = [] {
    KernelTable table = built_in_table("onnxruntime");
    std::erase_if(table.styles.fusions, [](const std::string& name) { return !name.starts_with("conv-"); });
    table.styles = with_parser_splits(std::move(table.styles));
    return table;
  }();
  return kTable;
}

const KernelTable& load_table(const std::filesystem::path& path) {
  const MappedFile file = map_file(path, "the target's table");
  const auto refusal = [&](const std::exception& fault) {
    return InputError("'{}' is not a target's table: {}; write it again with scripts/targets/fit.py", path.string(),
                      fault.what());
  };
  try {
    return table_of(file.text());
  } catch (const nlohmann::json::exception& fault) {
    throw refusal(fault);
  } catch (const std::invalid_argument& fault) {
    throw refusal(fault);
  }
}

}  // namespace halfwise
