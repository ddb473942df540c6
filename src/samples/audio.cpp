#include "samples/audio.h"

#include <sndfile.h>

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/files.h"
#include "base/limits.h"
#include "base/text.h"

namespace halfwise {
namespace {

struct Waveform {
  int rate = 0;
  int64_t channels = 0;
  std::vector<float> values;  // frames, each with its channels together, from -1 to 1

  [[nodiscard]] int64_t frames() const { return std::ssize(values) / channels; }
};

Waveform load_waveform(const std::filesystem::path& path) {
  const MappedFile bytes = map_file(path, "the recording");
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> file(sf_open(path.c_str(), SFM_READ, &info), sf_close);
  if (file) {
    require_memory(info.frames, info.channels * sizeof(float),
                   fmt::format("the recording '{}', of {},", path.string(), counted(info.frames, "frame")));
    Waveform waveform{info.samplerate, info.channels, std::vector<float>(info.frames * info.channels)};
    if (info.frames > 0 && sf_readf_float(file.get(), waveform.values.data(), info.frames) == info.frames)
      return waveform;
  }
  throw InputError(
      "'{}' is not a whole WAV file: {}", path.string(),
      mistaken_kind(bytes.text()).value_or("it has no sound or is in another format; save it again, or move it away"));
}

/// The one axis that is longer than two channels, or else the last that is open. An open first axis is the batch.
size_t time_axis(const Port& input, const Dims& shape) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 2 || (shape[axis] < 0 && (axis > 0 || shape.size() == 1))) axes.push_back(axis);
  }
  if (axes.empty() && !shape.empty() && shape[0] < 0) axes = {0};
  const bool is_clear = axes.size() == 1 || std::ranges::all_of(axes, [&](size_t axis) { return shape[axis] < 0; });
  if (!axes.empty() && is_clear && (is_float(input.dtype) || input.dtype == DType::kI16)) return axes.back();
  throw InputError(
      "the input '{}' takes {} {}, and a waveform is floats or int16 with one long axis; compute its features with "
      "--data-loader-script",
      input.name, name_of(input.dtype), input.shape_text());
}

/// As [channels, length]. One channel is the mean of the file's.
std::vector<float> window_of(const Waveform& waveform, int64_t start, int64_t length, int64_t channels) {
  std::vector<float> values(channels * length);
  for (int64_t at = 0; at < std::min(length, waveform.frames() - start); ++at) {
    const auto frame = std::span(waveform.values).subspan((start + at) * waveform.channels, waveform.channels);
    const float mean = std::accumulate(frame.begin(), frame.end(), 0.0F) / static_cast<float>(frame.size());
    for (int64_t channel = 0; channel < channels; ++channel)
      values[channel * length + at] = channels == waveform.channels ? frame[channel] : mean;
  }
  return values;
}

}  // namespace

int load_audio(const std::filesystem::path& root, const std::vector<std::filesystem::path>& files, const Port& input,
               const Dims& shape, const std::function<void(const ArraySet&)>& take) {
  const size_t time = time_axis(input, shape);
  Dims sizes = shape;
  std::ranges::replace(sizes, -1, 1);
  sizes[time] = 1;
  const int64_t channels = element_count(sizes);
  const bool channels_last = std::ranges::count(std::span(sizes).subspan(time), 2) > 0;
  int rate = 0;
  for (const std::filesystem::path& file : files) {
    const Waveform waveform = load_waveform(file);
    if (rate != 0 && waveform.rate != rate)
      throw InputError("'{}' has {} Hz and '{}' has {} Hz; resample them to the rate that the model was trained on",
                       files[0].string(), grouped(rate), file.string(), grouped(waveform.rate));
    rate = waveform.rate;
    const int64_t length = sizes[time] = shape[time] < 0 ? waveform.frames() : shape[time];
    require_memory(element_count(sizes), sizeof(float), fmt::format("a sample of shape {}", to_string(sizes)));
    for (int64_t start = 0; start < waveform.frames(); start += length) {
      std::vector<float> values = window_of(waveform, start, length, channels);
      if (!is_float(input.dtype)) {
        for (float& value : values) value = std::clamp(std::round(value * 32768), -32768.0F, 32767.0F);
      }
      Tensor tensor = Tensor::of_floats(values, {channels, length}).converted(input.dtype);
      if (channels_last) tensor = tensor.transposed({1, 0});
      const std::string name = name_under(root, file);
      take({length < waveform.frames() ? numbered_name(name, start / length) : name,
            file.string(),
            {{input.name, tensor.reshaped(sizes)}}});
    }
  }
  return rate;
}

}  // namespace halfwise
