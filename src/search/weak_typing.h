// A plan for a TensorRT that chooses precisions itself, unless it is told each layer's.
#pragma once

#include <filesystem>

#include "executors/trtexec_flags.h"
#include "rewrite/adaptation.h"
#include "rewrite/retype.h"

namespace halfwise {

struct WeakFiles {
  std::filesystem::path model;    // in FP32
  std::filesystem::path script;   // that calls trtexec
  std::filesystem::path snippet;  // for the builder's Python API

  /// Beside the strongly typed file `output`.
  explicit WeakFiles(const std::filesystem::path& output);
};

/// Gives each node a name of its own that trtexec's flags can spell.
Model with_layer_names(Model model);

/// `inputs` are as trtexec_inputs() gives them.
void write_weak_files(const WeakFiles& files, Retyper& retyper, const Plan& plan, const Adaptation& adaptation,
                      const std::vector<InputSummary>& inputs, bool no_tf32);

}  // namespace halfwise
