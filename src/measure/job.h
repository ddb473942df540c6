#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "judge/verdict.h"
#include "rewrite/overrides.h"
#include "runtime/devices.h"
#include "runtime/engine_file.h"
#include "samples/samples.h"
#include "tensor/calibration_histogram.h"

namespace halfwise {

enum class Precision : uint8_t { kFp16, kBf16, kTf32, kInt8, kFp8 };

/// "FP16".
std::string_view name_of(Precision precision);
/// The element type of a 16-bit precision; for 8 bits, that of the nodes around the products.
constexpr DType dtype_of(Precision precision) { return precision == Precision::kBf16 ? DType::kBF16 : DType::kF16; }

/// The type of an 8-bit precision's codes; otherwise kUndefined.
constexpr DType quantized_type_of(std::optional<Precision> precision) {
  if (precision == Precision::kInt8) return DType::kI8;
  return precision == Precision::kFp8 ? DType::kF8E4M3 : DType::kUndefined;
}

constexpr bool is_quantized(std::optional<Precision> precision) {
  return quantized_type_of(precision) != DType::kUndefined;
}

/// Is told, in one line, what a long job is doing.
using Progress = std::function<void(const std::string&)>;

/// What the user changes in a plain precision.
struct PlainChoices {
  Overrides overrides;
  /// For each input, or one for all: whether it arrives in 16 bits.
  std::vector<bool> half_inputs;
  /// For 8 bits: whether the other nodes are FP16 and not FP32, and the one way to choose every range.
  bool beside_fp16 = false;
  std::optional<Calibrator> calibrator = {};

  [[nodiscard]] bool empty() const {
    return overrides.keep_fp32.empty() && overrides.force_low.empty() && half_inputs.empty();
  }
};

/// What every command is given.
struct JobOptions {
  std::filesystem::path model;
  std::filesystem::path inputs;  // if empty, samples are generated
  Criteria criteria;
  std::optional<Precision> precision;
  bool half_sums = false;
  DeviceChoice device = DeviceChoice::kAuto;
  int threads = 0;
  Progress progress = [](const std::string&) {};

  bool exact = false;
  std::string shapes = {};                     // of generated samples, or of one more that is stretched from the first
  std::vector<std::string> value_ranges = {};  // of generated samples
  std::function<void(const std::string&)> warn = [](const std::string&) {};

  std::vector<std::filesystem::path> more_inputs = {};
  ImageOptions images = {};
  std::filesystem::path save_inputs = {};
  PlainChoices choices = {};
  /// The files that the command will write.
  std::vector<std::filesystem::path> destinations = {};

  /// With every rounding, as a diagnosis and a search need.
  [[nodiscard]] Numerics numerics() const { return {.tf32 = precision == Precision::kTf32, .half_sums = half_sums}; }
  void refuse_other_types_for_engine() const;
};

/// A model that can be run, its samples, and the devices to run it on.
struct Job {
  enum class Needs : uint8_t {
    kModel,      // an ONNX file, and samples to judge it by
    kSamples,    // an engine will do too
    kShapes,     // and the samples' values do not matter
    kNoSamples,  // a model or an engine alone
  };
  /// Throws InputError for whatever is wrong with any of them.
  explicit Job(JobOptions given, Needs needs = Needs::kModel);

  /// A job on outputs that were saved: its model hands its inputs on, and its samples are `reference`.
  Job(JobOptions given, const std::vector<ArraySet>& reference);

  [[nodiscard]] bool has_generated_samples() const { return options.inputs.empty() && !model.graph.inputs.empty(); }
  /// `of` on the chosen device.
  [[nodiscard]] Coverage coverage(const std::vector<Sample>& of, Numerics numerics) const;

  JobOptions options;
  Devices devices;
  std::optional<EngineFile> engine;
  Model model;
  std::vector<Sample> samples;

 private:
  [[nodiscard]] std::vector<Sample> make_samples(Needs needs) const;
};

/// Throws InputError if `output` cannot be written, or is one of the files that the job reads.
void check_destination(const JobOptions& options, const std::filesystem::path& output);

/// Throws InputError if writing one of the destinations would replace the external data of `model`.
void protect_data(const JobOptions& options, const Model& model);

/// Reads a model, drops what its outputs do not need, and checks that the rest can be run.
Model load_runnable_model(const std::filesystem::path& path);

}  // namespace halfwise
