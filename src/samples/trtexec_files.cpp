#include "samples/trtexec_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace halfwise {
namespace {

constexpr std::string_view kDimensions = R"("dimensions" : ")";
constexpr std::string_view kValues = R"("values" : [ )";
constexpr std::string_view kSentence = "Final shape is ";
constexpr std::string_view kEnd = " ]\n  }";

/// The length of a list of single bytes at the start of `text`; 0 if there is none. Digits alone are numbers.
size_t raw_length(std::string_view text) {
  bool has_other = false;
  for (size_t at = 0; at < text.size(); at += 3) {
    has_other = has_other || text[at] < '0' || text[at] > '9';
    if (text.substr(at + 1).starts_with(kEnd)) return has_other ? at + 1 : 0;
    if (!text.substr(at + 1).starts_with(", ")) break;
  }
  return 0;
}

}  // namespace

std::string as_json(std::string_view exported) {
  std::string json;
  while (true) {
    const size_t dimensions = exported.find(kDimensions);
    const size_t values = exported.find(kValues, dimensions);
    if (values == std::string_view::npos) return json.append(exported);
    json += exported.substr(0, dimensions + kDimensions.size());
    std::string_view shape = exported.substr(dimensions + kDimensions.size());
    exported.remove_prefix(values + kValues.size());
    if (exported.starts_with(kSentence)) {
      shape = exported.substr(kSentence.size());
      exported.remove_prefix(std::min(exported.find('\n'), exported.size() - 1) + 1);
    }
    json += fmt::format(R"({}", {})", shape.substr(0, shape.find_first_of(R"( ")")), kValues);
    const size_t length = raw_length(exported);
    for (size_t at = 0; at < length; at += 3)
      json += fmt::format("{}{}", at > 0 ? "," : "", static_cast<uint8_t>(exported[at]));
    exported.remove_prefix(length);
  }
}

double median_compute_seconds(const std::filesystem::path& path) {
  std::vector<double> times;
  for (const nlohmann::json& run : nlohmann::json::parse(map_file(path, "trtexec's times").text(), nullptr, false)) {
    if (run.contains("computeMs") && run["computeMs"].is_number())
      times.push_back(run["computeMs"].get<double>() / 1000);
  }
  if (times.empty()) throw InputError("trtexec exported no times; give --gpu to have none taken, or --trtexec none");
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace halfwise
