// Recordings as samples. The layout and the length come from the model's input.
#pragma once

#include "graph/graph.h"
#include "samples/arrays.h"

namespace halfwise {

/// Gives `take` each sample of the WAV `files`, which were found under `root`, and returns their sample rate.
///
/// `shape` is the input's, with -1 for an open size. An open length takes a whole file. A fixed one takes consecutive
/// windows, of which the last is padded with silence.
int load_audio(const std::filesystem::path& root, const std::vector<std::filesystem::path>& files, const Port& input,
               const Dims& shape, const std::function<void(const ArraySet&)>& take);

}  // namespace halfwise
