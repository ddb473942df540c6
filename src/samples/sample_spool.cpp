#include "samples/sample_spool.h"

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/shell.h"
#include "base/text.h"

namespace halfwise {

void SampleSpool::open(const Sample& sample, size_t count) {
  const TemporaryFolder folder;  // the open file outlives its name
  const double needed = static_cast<double>(count) * static_cast<double>(size_in_bytes(sample.inputs));
  const auto room = static_cast<double>(std::filesystem::space(folder.path()).available);
  if (needed > room / 2) {
    throw InputError(
        "{} like '{}', of shape {}, need {} GiB once decoded, which is over half of the {} GiB free in '{}'; give "
        "fewer, or a smaller size with --shapes, or set TMPDIR",
        counted(static_cast<int64_t>(count), "sample"), sample.name, to_string(sample.inputs[0].shape()),
        number(needed / 0x1p30), number(room / 0x1p30), folder.path().parent_path().string());
  }
  file_.reset(std::fopen((folder.path() / "samples").c_str(), "w+e"));
}

void SampleSpool::add(Sample sample, size_t count) {
  constexpr size_t kMostInMemory = size_t{8} << 20;
  constexpr size_t kAlignment = 64;
  bytes_ += size_in_bytes(sample.inputs);
  for (size_t input = 0; input < sample.inputs.size() && bytes_ > kMostInMemory; ++input) {
    if (!file_) open(sample, count);
    const Tensor tensor = std::exchange(sample.inputs[input], {});
    places_.push_back({samples_.size(), input, tensor.dtype(), tensor.shape(), end_});
    const std::string padding(2 * kAlignment - tensor.byte_size() % kAlignment, '\0');
    end_ += tensor.byte_size() + padding.size();
    if (file_ && std::fwrite(tensor.bytes(), 1, tensor.byte_size(), file_.get()) == tensor.byte_size() &&
        std::fwrite(padding.data(), 1, padding.size(), file_.get()) == padding.size() && std::fflush(file_.get()) == 0)
      continue;
    throw InputError("cannot keep {}, the last of {} MiB, in a temporary file: {}; give fewer, or set TMPDIR",
                     counted(std::ssize(samples_) + 1, "decoded sample"),
                     number(static_cast<double>(tensor.byte_size()) / 0x1p20), std::strerror(errno));
  }
  samples_.push_back(std::move(sample));
}

std::vector<Sample> SampleSpool::finish() {
  if (file_) {
    const MappedFile all = map_file(fmt::format("/proc/self/fd/{}", fileno(file_.get())), "the decoded samples");
    for (const Place& place : places_)
      samples_[place.sample].inputs[place.input] =
          Tensor(place.dtype, place.shape, {all.bytes, all.bytes.get() + place.offset});
  }
  return std::move(samples_);
}

}  // namespace halfwise
