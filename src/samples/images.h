// Photos as samples. The layout and the size come from the model's input.
#pragma once

#include <filesystem>
#include <optional>

#include "graph/graph.h"
#include "samples/arrays.h"

namespace halfwise {

/// Gives `take` each sample as it is decoded, and the number that there will be. `files` were found under `root`.
///
/// `shape` is the input's, with -1 for an open size: the batch is then 1, and a side is the image's own.
/// A larger batch takes the next images, and the first ones again at the end.
void load_images(const std::filesystem::path& root, const std::vector<std::filesystem::path>& files, const Port& input,
                 const Dims& shape, const ImageOptions& options,
                 const std::function<void(const ArraySet&, size_t count)>& take);

}  // namespace halfwise
