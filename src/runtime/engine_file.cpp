#include "runtime/engine_file.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "base/file_kinds.h"
#include "base/files.h"
#include "base/limits.h"
#include "graph/onnx_file.h"

namespace halfwise {
namespace {

constexpr int kEngineVersion = 1;

/// Takes the first line off `rest`.
std::string_view take_line(std::string_view& rest) {
  const std::string_view line = rest.substr(0, rest.find('\n'));
  rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  return line;
}

bool fits(const std::vector<Port>& inputs, const ShapeRange& range) {
  if (range.least.size() != inputs.size() || range.usual.size() != inputs.size() || range.most.size() != inputs.size())
    return false;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const size_t rank = range.usual[index].size();
    if (range.least[index].size() != rank || range.most[index].size() != rank) return false;
    if (inputs[index].shape && inputs[index].shape->size() != rank) return false;
  }
  return true;
}

}  // namespace

bool ShapeRange::includes(size_t input, const Dims& shape) const {
  return std::ranges::equal(least[input], shape, std::less_equal{}) &&
         std::ranges::equal(shape, most[input], std::less_equal{});
}

void ShapeRange::check(const std::vector<Port>& inputs, const std::vector<Dims>& shapes) const {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Dims& shape = shapes[index];
    if (includes(index, shape)) continue;
    const std::string served = least[index] == most[index]
                                   ? "only " + to_string(most[index])
                                   : fmt::format("{} to {}", to_string(least[index]), to_string(most[index]));
    throw InputError(
        "the input '{}' has the shape {}, and the engine serves {}; build it with --minShapes and --maxShapes that "
        "include this shape",
        inputs[index].name, to_string(shape), served);
  }
}

bool is_engine_file(const std::filesystem::path& path) {
  std::string start(kEngineMagic.size(), '\0');
  return is_regular_file(path) && std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)) &&
         start == kEngineMagic;
}

EngineFile load_engine(const std::filesystem::path& path) {
  const MappedFile file = map_file(path, "the engine");
  std::string_view rest = file.text();
  if (!rest.starts_with(kEngineMagic))
    throw InputError("'{}' is not a halfwise engine: {}", path.string(),
                     mistaken_kind(rest).value_or("it is in another format; make one with `halfwise build`"));
  const auto damaged = [&] {
    return InputError("the engine '{}' is damaged or cut short; copy or build it again", path.string());
  };
  const int version = std::atoi(std::string(take_line(rest).substr(kEngineMagic.size(), 9)).c_str());
  if (version > kEngineVersion) {
    throw InputError(
        "the engine '{}' has format {}, and this halfwise reads up to {}; update halfwise, or build the engine again",
        path.string(), version, kEngineVersion);
  }
  const std::string_view checksum = take_line(rest);
  if (version < 1 || checksum != digest(rest)) throw damaged();

  EngineFile engine;
  try {
    const std::string_view line = take_line(rest);
    check_nesting(line, fmt::format("the engine '{}'", path.string()));
    const nlohmann::json manifest = nlohmann::json::parse(line);
    const auto take = [&](const nlohmann::json& size) {
      if (size.get<size_t>() > rest.size()) throw damaged();
      return std::exchange(rest, rest.substr(size.get<size_t>())).substr(0, size.get<size_t>());
    };
    engine.release = manifest.at("release");
    engine.numerics = {manifest.at("tf32"), manifest.at("accumulate") == "fp16", manifest.at("exact")};
    engine.range = {manifest.at("min_shapes"), manifest.at("opt_shapes"), manifest.at("max_shapes")};
    engine.tuning = {manifest.at("gpu"), manifest.at("choices"), {}, manifest.at("cudnn")};
    engine.model = parse_model(take(manifest.at("model_bytes")), path);
    for (const nlohmann::json& kernel : manifest.at("kernels"))
      engine.tuning.kernels.emplace(kernel.at("id"), take(kernel.at("bytes")));
  } catch (const nlohmann::json::exception&) {
    throw damaged();
  }
  if (!fits(engine.model.graph.inputs, engine.range)) throw damaged();
  return engine;
}

void save_engine(const EngineFile& engine, const std::filesystem::path& path) {
  std::string contents = serialize_model(engine.model);
  nlohmann::ordered_json manifest = {{"release", engine.release},
                                     {"gpu", engine.tuning.gpu},
                                     {"cudnn", engine.tuning.cudnn_version},
                                     {"tf32", engine.numerics.tf32},
                                     {"accumulate", engine.numerics.half_sums ? "fp16" : "fp32"},
                                     {"exact", engine.numerics.exact},
                                     {"min_shapes", engine.range.least},
                                     {"opt_shapes", engine.range.usual},
                                     {"max_shapes", engine.range.most},
                                     {"choices", engine.tuning.choices},
                                     {"model_bytes", contents.size()},
                                     {"kernels", nlohmann::ordered_json::array()}};
  for (const auto& [id, code] : engine.tuning.kernels) {
    manifest["kernels"].push_back({{"id", id}, {"bytes", code.size()}});
    contents += code;
  }
  contents.insert(0, manifest.dump() + "\n");
  PendingFile file(path);
  file.write(fmt::format("{}{}\n{}\n", kEngineMagic, kEngineVersion, digest(contents)));
  file.write(contents);
  file.commit();
}

}  // namespace halfwise
