// From the options to the models and samples that a command works on.
#pragma once

#include "measure/plain_precision.h"
#include "runtime/engine_file.h"

namespace halfwise {

struct LoadedFile {
  std::string name;
  Model model;
  std::optional<EngineFile> engine = {};
  Adaptation adaptation = {};
};

/// For reports.
inline std::string name_of(const ModelFile& file) { return file.path.empty() ? "model.onnx" : file.path.string(); }

/// Reads a model, drops what its outputs do not need, and checks that the rest can be run.
LoadedFile load_file(const ModelFile& file, const Options& options, bool may_be_engine = false);
/// Likewise for a command that judges it, with what adapt() does.
LoadedFile load_to_judge(const ModelFile& file, const Options& options);
/// A second model, which is cut where the session's is.
LoadedFile load_beside(const Session& session, const ModelFile& file, const Options& options,
                       bool may_be_engine = false);

enum class SampleUse : uint8_t {
  kJudge,
  kRun,
  kShapes,  // their values do not matter
  kNone,
};

/// Loads or generates the samples for `file`, and saves them if the options say so.
/// Throws InputError for whatever is wrong with them, or with the device.
Session open_session(const LoadedFile& file, const Options& options, SampleUse use = SampleUse::kJudge);

Monitor monitor_of(const Options& options);

/// To be quantized again, a quantized model loses its QDQ pairs.
Session for_precision(const Session& session, std::optional<Precision> precision);

/// If there is a --target, and it has a kernel for one of the nodes that is wrong even in FP32.
void warn_of_faulty_kernels(const Session& session, const Model& model, const Options& options);

}  // namespace halfwise
