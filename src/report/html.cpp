#include "report/html.h"

#include <nlohmann/json.hpp>

#include "page/layout.h"
#include "page/script.h"
#include "page/style.h"

namespace halfwise {
namespace {

nlohmann::json page_entry(const TensorStatistics::Entry& entry) {
  const auto used = [](int64_t count) { return count > 0; };
  const auto* first = std::ranges::find_if(entry.bins, used);
  const auto* end = std::max(first, std::find_if(entry.bins.rbegin(), entry.bins.rend(), used).base());
  return {{"tensor", entry.tensor},
          {"node", entry.node},
          {"op", entry.op},
          {"sources", entry.sources},
          {"type", entry.type},
          {"created", entry.created},
          {"inherited", entry.inherited},
          {"largest", entry.largest},
          {"zeros", entry.zeros},
          {"power", first - entry.bins.begin() + TensorStatistics::kLowestPower},
          {"bins", Dims(first, end)},
          {"kernel", entry.kernel}};
}

}  // namespace

std::string to_html(const std::string& text, const std::string& json, const TensorStatistics& statistics) {
  const Format& format = format_of(statistics.half);
  nlohmann::json data = {{"text", text},
                         {"report", nlohmann::json::parse(json)},
                         {"subject", statistics.subject},
                         {"nodes", nlohmann::json::array()},
                         {"format",
                          {{"name", format.name},
                           {"largest", format.largest},
                           {"normal", format.smallest_normal},
                           {"smallest", format.smallest()}}}};
  for (const TensorStatistics::Entry& entry : statistics.entries) data["nodes"].push_back(page_entry(entry));
  std::string safe;  // with no "<", nothing in a model can end the script that holds it
  for (const char letter : data.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)) {
    safe += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  return fmt::format(fmt::runtime(page::layout), fmt::arg("style", page::style), fmt::arg("data", safe),
                     fmt::arg("script", page::script));
}

}  // namespace halfwise
