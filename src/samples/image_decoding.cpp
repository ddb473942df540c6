#include "samples/image_decoding.h"

#include <libexif/exif-data.h>
#include <stb/stb_image.h>

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/files.h"
#include "base/limits.h"

namespace halfwise {
namespace {

/// EXIF's orientation, from 1 to 8.
unsigned orientation_of(const stbi_uc* bytes, int size) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(exif_data_new_from_data(bytes, size),
                                                                   exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < sizeof(ExifShort)) return 1;
  const unsigned orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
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

  const unsigned turn = orientation_of(bytes, size);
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

}  // namespace halfwise
