// Photos as samples. The layout and the size come from the model's input.
#pragma once

#include <filesystem>
#include <optional>

#include "graph/graph.h"
#include "samples/arrays.h"

namespace halfwise {

/// The image at `path`, or those in that folder unless it has .npz files.
std::vector<std::filesystem::path> image_files(const std::filesystem::path& path);

/// `shape` is the input's, with -1 for an open size: the batch is then 1, and a side is the image's own.
/// A larger batch takes the next images, and the first ones again at the end.
std::vector<ArraySet> load_images(const std::vector<std::filesystem::path>& files, const Port& input, const Dims& shape,
                                  const ImageOptions& options);

}  // namespace halfwise
