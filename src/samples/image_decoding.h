// JPEG, PNG, WebP, BMP and TIFF files, told apart by their contents.
#pragma once

#include <filesystem>
#include <vector>

namespace halfwise {

/// Rows of pixels, each with its channels together, from 0 to 1.
struct Picture {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  std::vector<float> values;
};

/// As grey (1 channel), RGB (3) or RGBA (4), turned as its EXIF data says.
Picture load_picture(const std::filesystem::path& path, int64_t channels);

}  // namespace halfwise
