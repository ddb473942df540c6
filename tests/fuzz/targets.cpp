// libFuzzer's targets, one for each reader. HALFWISE_FUZZ_TARGET names the one to run. Only InputError may be thrown.
#include <cstdlib>
#include <fstream>

#include "base/digest.h"
#include "base/limits.h"
#include "base/shell.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/peer_flags.h"
#include "diagnose/layer_info.h"
#include "driver/check_options.h"
#include "graph/onnx_file.h"
#include "runtime/engine_file.h"
#include "runtime/runner.h"
#include "samples/batching.h"
#include "samples/input_shapes.h"
#include "samples/json_arrays.h"
#include "samples/npy.h"
#include "samples/npz.h"
#include "samples/random_samples.h"
#include "samples/resized_sample.h"
#include "search/plan_file.h"

namespace halfwise {
namespace {

std::filesystem::path as_file(std::string_view bytes) {
  static const TemporaryFolder kFolder;
  std::filesystem::path path = kFolder.path() / "input";
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

void may_refuse(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError&) {
    return;
  }
}

/// What was read must be written, and read again as the same.
void expect_same(const std::string& written, const std::function<std::string()>& rewrite) {
  try {
    if (rewrite() != written) throw InternalError("saving and loading changed it");
  } catch (const InputError& error) {
    throw InternalError("what was saved is refused: {}", error.what());
  }
}

const Graph& small_graph() {
  static const Graph kGraph{
      "g",
      {{"x", DType::kF32, {{{{}, "N"}, {3, ""}, {{}, "T"}}}}, {"a:b", DType::kI64, {{{{}, "N"}}}}},
      {{"y", DType::kF32}},
      {},
      {{"Relu", {"x"}, {"y"}, {}, "relu"}},
      ""};
  return kGraph;
}

/// Attributes are read only as a node is lowered, so the model is run too, unless that is much work.
void run_model(Model model) {
  static const Devices kDevices("cpu", 1);
  remove_unused(model.graph);
  std::vector<Dims> shapes = open_shapes(model.graph.inputs, "");
  for (Dims& shape : shapes) std::ranges::replace(shape, -1, 2);
  const std::vector<Tensor> inputs = generate_samples(model.graph, shapes, {}, 1)[0].inputs;
  Runner(std::move(model), kDevices, kDevices.cpu(), {}, [](Lowering& lowering) {
    constexpr double kMostWork = 1e6;
    std::vector<Value> outputs = lowering.lower_model();
    Builder& builder = lowering.builder();
    auto work = static_cast<double>(builder.multiply_adds(0, builder.size()));
    for (ValueId id = 0; id < builder.size(); ++id) work += static_cast<double>(Value(&builder, id).size());
    if (work > kMostWork) throw InputError("too much work");
    return outputs;
  }).run(inputs);
}

void read_model(std::string_view bytes) {
  static const std::filesystem::path kPath = as_file("twelve bytes");  // which may serve as external data
  const std::filesystem::path& path = kPath;
  Model model = parse_model(bytes, path);
  const std::string written = serialize_model(model);
  expect_same(written, [&] { return serialize_model(parse_model(written, path)); });
  run_model(std::move(model));
}

void read_arrays(std::string_view bytes) {
  for (const auto& [name, tensor] :
       bytes.starts_with("PK") ? parse_npz(bytes, "npz") : std::vector<NamedTensor>{{"x", parse_npy(bytes, "npy")}}) {
    const std::string written = serialize_npy(tensor);
    expect_same(written, [&] { return serialize_npy(parse_npy(written, "npy")); });
    read_as_samples({tensor}, {small_graph().inputs[0]}, name);
  }
}

void read_peer_file(std::string_view bytes) {
  const std::filesystem::path path = as_file(bytes);
  const Model model{small_graph(), {{"", 17}}, 8, ""};
  may_refuse([&] { check_layers(model, infer_types(model), path, {}); });
  for (const JsonRun& run : load_json_runs(path)) polygraphy_json(run.sets, Side::kOutputs);
}

void read_plan(std::string_view bytes) {
  const SavedPlan plan = load_plan(as_file(bytes));
  const std::string written = plan_text(plan);
  expect_same(written, [&] { return plan_text(load_plan(as_file(written))); });
  match_entries(plan, small_graph());
}

/// The checksum is mended, or it would stop every change.
void read_engine(std::string_view bytes) {
  may_refuse([&] { load_engine(as_file(bytes)); });
  const size_t first = bytes.find('\n') + 1;
  const std::string_view rest = bytes.substr(bytes.find('\n', first) + 1);
  const EngineFile engine = load_engine(as_file(fmt::format("{}{}\n{}", bytes.substr(0, first), digest(rest), rest)));
  engine.range.check(engine.model.graph.inputs, resolve_shapes(engine.model.graph.inputs, "", engine.range.usual));
}

/// A command line, with a word on each line.
void read_flags(std::string_view bytes) {
  const std::vector<std::string> words = split(bytes.substr(0, bytes.find('\0')), '\n');
  const Graph& graph = small_graph();
  const Sample sample = generate_samples(graph, {{1, 3, 2}, {1}}, {}, 1)[0];
  for (const std::string& word : words) {
    may_refuse([&] { stretched(sample, graph.inputs, word); });
    may_refuse([&] { generate_samples(graph, shapes_of(sample.inputs), {word}, 1); });
  }
  if (words.size() == 1) return;  // the parser is slow to set up
  Options options;
  const std::optional<Command> command = parse_arguments(translate_peer_flags(words).words, options);
  if (!command) return;
  check_options(*command, options);
  resolve_shapes(graph.inputs, options.shapes, {}, true);
}

}  // namespace
}  // namespace halfwise

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace halfwise;
  static const std::map<std::string, void (*)(std::string_view)> kTargets = {
      {"model", read_model}, {"arrays", read_arrays}, {"peers", read_peer_file},
      {"plan", read_plan},   {"engine", read_engine}, {"flags", read_flags}};
  static const char* const kName = std::getenv("HALFWISE_FUZZ_TARGET");
  const MemoryLimit limit(size_t{4} << 20);
  may_refuse([&] { kTargets.at(kName != nullptr ? kName : "model")({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
