#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace halfwise {

/// One set of inputs, in the order of the model's inputs and with their types.
struct Sample {
  std::string name;
  std::vector<Tensor> inputs;
};

/// `path`, or the .npz files in that folder, in name order.
std::vector<std::filesystem::path> sample_files(const std::filesystem::path& path);

/// Reads one .npz file, or every one in a folder, in name order. Throws InputError if a sample does not fit `inputs`.
std::vector<Sample> load_samples(const std::filesystem::path& path, const std::vector<Port>& inputs);

/// Tensors by name, for each sample.
using Recording = std::vector<std::map<std::string, Tensor>>;

/// Reads one .npz for each sample. Files are matched to samples by name, or else in order.
Recording load_recording(const std::filesystem::path& path, const std::vector<Sample>& samples);

/// Picks each of `inputs` out of `arrays`, and checks its shape and type. `source` names the arrays in errors.
std::vector<Tensor> bind_inputs(const std::vector<NamedTensor>& arrays, const std::vector<Port>& inputs,
                                const std::string& source);

}  // namespace halfwise
