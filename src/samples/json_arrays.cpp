#include "samples/json_arrays.h"

#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/files.h"
#include "base/limits.h"
#include "base/text.h"
#include "samples/npy.h"
#include "samples/npz.h"
#include "samples/trtexec_files.h"

namespace halfwise {
namespace {

using Json = nlohmann::ordered_json;

namespace base64 = boost::archive::iterators;

std::string to_base64(const std::string& bytes) {
  using Encoder = base64::base64_from_binary<base64::transform_width<const char*, 6, 8>>;
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  std::copy(Encoder(bytes.data()), Encoder(bytes.data() + bytes.size()), text.begin());
  return text;
}

/// Skips what is not of the alphabet: padding and line breaks.
std::string from_base64(std::string text) {
  using Decoder = base64::transform_width<base64::binary_from_base64<const char*>, 8, 6>;
  std::erase_if(
      text, [](uint8_t letter) { return letter > 'z' || !(std::isalnum(letter) || letter == '+' || letter == '/'); });
  std::string bytes(text.size() * 6 / 8, '\0');
  std::copy_n(Decoder(text.data()), bytes.size(), bytes.begin());
  return bytes;
}

/// The bytes whose Latin-1 letters are `utf8`.
std::string from_latin1(std::string_view utf8) {
  std::string bytes;
  for (size_t at = 0; at < utf8.size(); ++at) {
    const auto first = static_cast<uint8_t>(utf8[at]);
    bytes += first < 0x80 || at + 1 == utf8.size()
                 ? utf8[at]
                 : static_cast<char>(first << 6U | (static_cast<uint8_t>(utf8[++at]) & 63U));
  }
  return bytes;
}

Tensor polygraphy_array(const Json& given, const std::string& label) {
  const Json& value = given.contains("values") ? given["values"] : given;
  if (value.contains("tensor"))
    throw InputError("{} is a pickled PyTorch tensor, which is never loaded; save NumPy arrays in its place", label);
  const auto& text = value.at("array").get_ref<const std::string&>();
  const std::string bytes =
      text.starts_with("PK") || text.starts_with("\u0093NUMPY") ? from_latin1(text) : from_base64(text);
  if (!bytes.starts_with("PK")) return parse_npy(bytes, label);
  const std::vector<NamedTensor> members = parse_npz(bytes, label);
  if (members.empty()) throw InputError("{} is empty; save it again", label);
  return members[0].tensor;
}

Tensor trtexec_array(const Json& output, const std::string& label) {
  Dims shape;
  for (const std::string& size : split(output.at("dimensions").get<std::string>(), 'x')) {
    if (!size.empty() && size != "scalar") shape.push_back(std::strtoll(size.c_str(), nullptr, 10));
  }
  check_rank(shape.size(), label);
  std::vector<double> values;
  for (const Json& value : output.at("values")) {
    values.push_back(value.is_string()    ? std::strtod(value.get_ref<const std::string&>().c_str(), nullptr)
                     : value.is_boolean() ? static_cast<double>(value.get<bool>())
                                          : value.get<double>());
  }
  if (const auto unknown = std::ranges::find(shape, -1); std::ranges::count(shape, -1) == 1) {
    *unknown = 1;
    *unknown = std::ssize(values) / std::max<int64_t>(element_count(shape), 1);
  }
  if (element_count(shape) != std::ssize(values))
    throw InputError("{} has {} values for the shape {}; export it again", label, values.size(), to_string(shape));
  return Tensor::of_doubles(values, shape);
}

std::string label(const std::string& name, const std::filesystem::path& path) {
  return fmt::format("'{}' in '{}'", name, path.string());
}

std::vector<ArraySet> read_iterations(const Json& list, Side side, const std::filesystem::path& path) {
  std::vector<ArraySet> sets;
  for (const Json& iteration : list) {
    const std::string name =
        list.size() == 1 ? path.filename().string() : fmt::format("{}-{:04}.json", path.stem().string(), sets.size());
    ArraySet& set = sets.emplace_back(ArraySet{name, path.string(), {}});
    for (const auto& entry : (side == Side::kOutputs ? iteration.at("outputs") : iteration).items())
      set.arrays.push_back({entry.key(), polygraphy_array(entry.value(), label(entry.key(), path))});
  }
  return sets;
}

std::vector<JsonRun> read_runs(const Json& json, const std::filesystem::path& path) {
  if (json.is_array() && !json.empty() && json[0].contains("dimensions") && json[0]["dimensions"].is_string()) {
    ArraySet set{path.filename().string(), path.string(), {}};
    for (const Json& output : json)
      set.arrays.push_back({output.at("name"), trtexec_array(output, label(output.at("name"), path))});
    return {{"", {set}}};
  }
  if (json.is_array()) return {{"", read_iterations(json, Side::kInputs, path)}};
  std::vector<JsonRun> runs;
  for (const Json& run : json.at("lst")) runs.push_back({run.at(0), read_iterations(run.at(1), Side::kOutputs, path)});
  return runs;
}

}  // namespace

std::string with_quoted_specials(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = 0; at < text.size();) {
    size_t end = at + 1;
    if (text[at] == '"') {
      while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
      ++end;
    } else if (text[at] == '-' || std::isalpha(static_cast<uint8_t>(text[at])) != 0) {
      while (end < text.size() && std::isalpha(static_cast<uint8_t>(text[end])) != 0) ++end;
    }
    const std::string_view word = text.substr(at, end - at);
    const std::string_view plain = word.substr(word.starts_with('-') ? 1 : 0);
    const bool special = plain == "nan" || plain == "NaN" || plain == "inf" || plain == "Infinity";
    if (special) result += '"';
    result += word;
    if (special) result += '"';
    at = end;
  }
  return result;
}

std::vector<JsonRun> load_json_runs(const std::filesystem::path& path) {
  const MappedFile file = map_file(path, "the arrays");
  if (file.text().starts_with('\x80') && !file.text().starts_with(kOldCheckpointMagic))
    throw InputError(
        "'{}' is a pickle, as Polygraphy wrote before 0.27, and is never loaded; save it again with a later Polygraphy",
        path.string());
  const std::string text = as_json(file.text());
  check_json(text, path);
  std::vector<JsonRun> runs;
  try {
    runs = read_runs(Json::parse(with_quoted_specials(text)), path);
  } catch (const Json::exception& error) {
    constexpr size_t kLongest = 200;
    throw InputError(
        "'{}' is not what Polygraphy's --save-inputs or --save-outputs writes, or trtexec's --exportOutput; give one "
        "of those. The fault: {}",
        path.string(), std::string_view(error.what()).substr(0, kLongest));
  }
  if (runs.empty() || std::ranges::any_of(runs, [](const JsonRun& run) { return run.sets.empty(); }))
    throw InputError("'{}' holds no iteration; save it again from a run that has some", path.string());
  return runs;
}

std::string polygraphy_json(const std::vector<ArraySet>& sets, Side side) {
  constexpr const char* kClass = "polygraphy_class";
  Json iterations = Json::array();
  for (const ArraySet& set : sets) {
    Json arrays = Json::object();
    for (const auto& [name, tensor] : set.arrays) {
      const Json array = {{"array", to_base64(serialize_npy(tensor))}, {kClass, "ndarray"}};
      arrays[name] = side == Side::kInputs ? array : Json{{"values", array}, {kClass, "LazyArray"}};
    }
    iterations.push_back(
        side == Side::kInputs
            ? arrays
            : Json{
                  {"outputs", arrays}, {"runtime", nullptr}, {"runner_name", "halfwise"}, {kClass, "IterationResult"}});
  }
  const Json json = side == Side::kInputs
                        ? iterations
                        : Json{{"lst", Json::array({Json::array({"halfwise", iterations})})}, {kClass, "RunResults"}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace halfwise
