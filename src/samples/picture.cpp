#include "samples/picture.h"

#include <stb/stb_image.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/files.h"
#include "base/limits.h"
#include "tensor/shape.h"

namespace halfwise {
namespace {

/// EXIF's orientation, from 1 to 8.
unsigned orientation_of(std::string_view file) {
  constexpr size_t kFarthest = 1 << 17;
  const size_t marker = file.substr(0, kFarthest).find(std::string_view("Exif\0\0", 6));
  if (!file.starts_with("\xff\xd8") || marker == std::string_view::npos) return 1;
  const std::string_view tiff = file.substr(marker + 6);
  const auto read = [&](size_t at, size_t width) {
    size_t value = 0;
    for (size_t i = 0; i < width && at + width <= tiff.size(); ++i)
      value = value << 8U | static_cast<uint8_t>(tiff[at + (tiff[0] == 'M' ? i : width - 1 - i)]);
    return value;
  };
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  const size_t directory = read(4, 4);
  for (size_t index = 0; index < read(directory, 2); ++index) {
    const size_t entry = directory + 2 + index * kEntryBytes;
    if (read(entry, 2) == kOrientationTag && read(entry + 8, 2) - 1 < 8) return read(entry + 8, 2);
  }
  return 1;
}

/// Resizes the rows to `width`, and transposes, so that two calls resize both ways.
Picture resized_and_transposed(const Picture& picture, int64_t width) {
  const int64_t channels = picture.channels;
  require_memory(element_count({width, picture.height, channels}), sizeof(float), "a resized image");
  Picture result{width, picture.height, channels, std::vector<float>(width * picture.height * channels)};
  const double scale = static_cast<double>(picture.width) / static_cast<double>(width);
  const double reach = std::max(scale, 1.0);
  for (int64_t x = 0; x < width; ++x) {
    const double centre = (static_cast<double>(x) + 0.5) * scale;
    const int64_t first = std::max<int64_t>(std::llround(centre - reach), 0);
    std::vector<double> weights;
    for (int64_t source = first; source < std::min<int64_t>(std::llround(centre + reach), picture.width); ++source)
      weights.push_back(std::max(1 - std::abs(static_cast<double>(source) + 0.5 - centre) / reach, 0.0));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (int64_t at = 0; at < picture.height * channels; ++at) {
      const float* values = &picture.values[(at / channels * picture.width + first) * channels + at % channels];
      double sum = 0;
      for (size_t tap = 0; tap < weights.size(); ++tap) sum += weights[tap] * values[tap * channels];
      result.values[x * picture.height * channels + at] = static_cast<float>(sum / total);
    }
  }
  return result;
}

}  // namespace

Picture load_picture(const std::filesystem::path& path, int64_t channels) {
  const MappedFile file = map_file(path, "the image");
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.bytes.get());
  const int size = static_cast<int>(std::min<size_t>(file.size, std::numeric_limits<int>::max()));
  int width = 0;
  int height = 0;
  int stored = 0;
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  if (stbi_info_from_memory(bytes, size, &width, &height, &stored) != 0 && int64_t{width} * height > kMostPixels)
    throw InputError("the image '{}' has {} by {} pixels, which is too many; shrink it", path.string(), width, height);
  require_memory(int64_t{width} * height * channels, sizeof(stbi_us) + sizeof(float),
                 fmt::format("the image '{}'", path.string()));
  const std::unique_ptr<stbi_us, void (*)(void*)> pixels(
      stbi_load_16_from_memory(bytes, size, &width, &height, &stored, static_cast<int>(channels)), stbi_image_free);
  if (!pixels)
    throw InputError(
        "'{}' is not a whole JPEG or PNG image: {}", path.string(),
        mistaken_kind(file.text()).value_or("it is cut short or in another format; save it again, or move it away"));

  const unsigned turn = orientation_of(file.text());
  const bool swaps = turn >= 5;
  const bool mirrors = turn == 2 || turn == 3 || turn == 7 || turn == 8;
  const bool flips = turn == 3 || turn == 4 || turn == 6 || turn == 7;
  Picture picture{swaps ? width : height, swaps ? height : width, channels, {}};
  picture.values.reserve(picture.height * picture.width * channels);
  for (int64_t y = 0; y < picture.height; ++y) {
    for (int64_t x = 0; x < picture.width; ++x) {
      const int64_t row = swaps ? x : y;
      const int64_t column = swaps ? y : x;
      const stbi_us* pixel =
          pixels.get() +
          ((flips ? height - 1 - row : row) * width + (mirrors ? width - 1 - column : column)) * channels;
      for (int64_t channel = 0; channel < channels; ++channel)
        picture.values.push_back(static_cast<float>(pixel[channel]) / std::numeric_limits<stbi_us>::max());
    }
  }
  return picture;
}

Picture resized(const Picture& picture, int64_t height, int64_t width) {
  return resized_and_transposed(resized_and_transposed(picture, width), height);
}

}  // namespace halfwise
