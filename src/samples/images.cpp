#include "samples/images.h"

// The system's build of this aborts on ordinary ratios: it asserts that a filter's weights nearly sum to 1 before it
// normalizes them, which a triangle's need not.
#define STBIR_ASSERT(condition)
#define STB_IMAGE_RESIZE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb/stb_image_resize.h>

#include <cmath>

#include "base/error.h"
#include "base/limits.h"
#include "samples/image_decoding.h"

namespace halfwise {
namespace {

/// Where a picture's axes are in the input.
struct ImageLayout {
  Dims shape;  // as [batch, height, width, channels]
  bool channels_first;
};

ImageLayout layout_of(const Port& input, Dims shape) {
  if (shape.size() == 3) shape.insert(shape.begin(), 1);
  const auto is_channels = [&](size_t axis) { return shape[axis] == 1 || shape[axis] == 3 || shape[axis] == 4; };
  if (shape.size() != 4 || (!is_channels(1) && !is_channels(3))) {
    throw InputError(
        "the input '{}' takes {}, which shows no axis of 1, 3 or 4 channels for an image; give --shapes, or make the "
        "samples with --data-loader-script",
        input.name, input.shape_text());
  }
  shape[0] = std::max<int64_t>(shape[0], 1);
  const bool first = shape[1] == 3 || (is_channels(1) && shape[3] != 3);
  return {first ? permuted(shape, {0, 2, 3, 1}) : shape, first};
}

/// With a triangle filter that takes all beyond the edges as 0.
std::vector<float> resampled(const Picture& picture, int64_t height, int64_t width) {
  std::vector<float> values(height * width * picture.channels);
  if (stbir_resize_float_generic(picture.values.data(), picture.width, picture.height, 0, values.data(), width, height,
                                 0, picture.channels, STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_ZERO,
                                 STBIR_FILTER_TRIANGLE, STBIR_COLORSPACE_LINEAR, nullptr) == 0)
    throw std::bad_alloc();
  return values;
}

/// Bilinear, and averaging as it shrinks. As in Pillow, a pixel is divided by the filter's weight inside the picture.
Picture resized(const Picture& picture, int64_t height, int64_t width) {
  if (height == 0 || width == 0) return {height, width, picture.channels, {}};
  if (height == picture.height && width == picture.width) return picture;
  constexpr int64_t kLongestSide = 65535;  // stb's coordinates are floats, and its offsets in bytes are ints
  constexpr int64_t kMostValues = int64_t{1} << 28;
  if (std::max({picture.height, picture.width, height, width}) > kLongestSide ||
      height * width * picture.channels > kMostValues)
    throw InputError("resizing an image of {} by {} pixels to {} by {} is beyond the limit; use --data-loader-script",
                     picture.width, picture.height, width, height);
  require_memory(height * width * picture.channels, sizeof(float),
                 fmt::format("resizing an image to {} by {} pixels", width, height));
  Picture result{height, width, picture.channels, resampled(picture, height, width)};
  const std::vector<float> rows = resampled({1, picture.height, 1, std::vector(picture.height, 1.0F)}, 1, height);
  const std::vector<float> columns = resampled({1, picture.width, 1, std::vector(picture.width, 1.0F)}, 1, width);
  for (int64_t at = 0; at < std::ssize(result.values); ++at)
    result.values[at] /= rows[at / picture.channels / width] * columns[at / picture.channels % width];
  return result;
}

/// The picture at this size. What a letterbox leaves empty is grey.
Picture fitted(const Picture& picture, int64_t height, int64_t width, ImageOptions::Resize resize) {
  if (resize == ImageOptions::Resize::kStretch) return resized(picture, height, width);
  const auto [shrink, grow] = std::minmax({static_cast<double>(height) / static_cast<double>(picture.height),
                                           static_cast<double>(width) / static_cast<double>(picture.width)});
  const double scale = resize == ImageOptions::Resize::kCrop ? grow : shrink;
  const auto scaled = [&](int64_t side) {
    return std::max<int64_t>(std::llround(static_cast<double>(side) * scale), 1);
  };
  const Picture whole = resized(picture, scaled(picture.height), scaled(picture.width));
  constexpr float kGrey = 114.0F / 255;
  Picture result{height, width, picture.channels, {}};
  for (int64_t place = 0; place < height * width; ++place) {
    const int64_t y = place / width + (whole.height - height) / 2;
    const int64_t x = place % width + (whole.width - width) / 2;
    const bool inside = y >= 0 && y < whole.height && x >= 0 && x < whole.width;
    for (int64_t channel = 0; channel < picture.channels; ++channel)
      result.values.push_back(inside ? whole.values[(y * whole.width + x) * picture.channels + channel] : kGrey);
  }
  return result;
}

std::vector<double> for_each_channel(const char* flag, std::vector<double> values, int64_t channels, double fallback) {
  if (values.size() <= 1) values.assign(channels, values.empty() ? fallback : double{values[0]});
  if (std::ssize(values) != channels)
    throw InputError("{} has {} values, and the model takes {} channels; give one, or one for each", flag,
                     values.size(), channels);
  return values;
}

}  // namespace

void load_images(const std::filesystem::path& root, const std::vector<std::filesystem::path>& files, const Port& input,
                 const Dims& shape, const ImageOptions& options,
                 const std::function<void(const ArraySet&, size_t count)>& take) {
  const ImageLayout layout = layout_of(input, shape);
  const int64_t channels = layout.shape[3];
  const std::vector<double> mean = for_each_channel("--mean", options.mean, channels, 0);
  const std::vector<double> deviation = for_each_channel("--std", options.deviation, channels, 1);
  const bool quantized = !is_float(input.dtype) || std::max(std::ranges::max(mean), std::ranges::max(deviation)) > 1;
  const double white = options.white.value_or(quantized ? 255 : 1);

  const size_t count = (files.size() + layout.shape[0] - 1) / layout.shape[0];
  for (size_t first = 0; first < files.size(); first += layout.shape[0]) {
    Dims sizes = layout.shape;
    std::vector<double> values;
    for (int64_t row = 0; row < sizes[0]; ++row) {
      const Picture given = load_picture(files[(first + row) % files.size()], channels);
      if (sizes[1] < 0) sizes[1] = given.height;
      if (sizes[2] < 0) sizes[2] = given.width;
      require_memory(element_count(sizes), sizeof(double),
                     fmt::format("the sample of shape {} from '{}'", to_string(sizes), files[first].string()));
      const Picture picture =
          fitted(given, sizes[1], sizes[2], options.resize.value_or(ImageOptions::Resize::kStretch));
      for (int64_t at = 0; at < std::ssize(picture.values); ++at) {
        const int64_t channel = at % channels;
        const int64_t source = options.bgr && channels >= 3 && channel < 3 ? at + 2 - 2 * channel : at;
        const double value = (picture.values[source] * white - mean[channel]) / deviation[channel];
        values.push_back(is_float(input.dtype) ? value : std::round(value));
      }
    }
    Tensor tensor = Tensor::of_doubles(values, sizes).converted(is_float(input.dtype) ? DType::kF32 : DType::kI32);
    if (layout.channels_first) tensor = tensor.transposed({0, 3, 1, 2});
    if (shape.size() == 3) tensor = tensor.reshaped({tensor.shape().begin() + 1, tensor.shape().end()});
    take({name_under(root, files[first]), files[first].string(), {{input.name, tensor}}}, count);
  }
}

}  // namespace halfwise
