// Which files a path stands for. The loaders read these, and the commands keep from writing over them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace halfwise {

enum class Side : uint8_t { kInputs, kOutputs };

/// kTestSet is a folder of ONNX's input_N.pb and output_N.pb.
enum class SampleFormat : uint8_t { kNpz, kTestSet, kNpy, kImage, kAudio, kJson, kOther };

struct SampleFiles {
  SampleFormat format = SampleFormat::kOther;
  std::vector<std::filesystem::path> paths;  // in natural order: 2 before 10
  /// The other files and folders that lie among them, except hidden ones.
  std::vector<std::filesystem::path> skipped;

  [[nodiscard]] bool are_media() const { return format == SampleFormat::kImage || format == SampleFormat::kAudio; }
};

/// A file or a test data set itself; or all of one format in a folder, or else in its subfolders. Images and audio
/// count only `with_media`. Throws InputError if a folder cannot be read.
SampleFiles find_sample_files(const std::filesystem::path& path, Side side, bool with_media);

/// The files of a test data set, in order.
std::vector<std::filesystem::path> test_set_files(const std::filesystem::path& folder, Side side);

/// By the file's extension.
SampleFormat format_by_name(const std::filesystem::path& file);

/// `extensions` are in lower case.
bool has_extension(const std::filesystem::path& path, std::initializer_list<std::string_view> extensions);

/// What reports call a file that was found under `root`: "0.npz", "cat/0.jpg".
std::string name_under(const std::filesystem::path& root, const std::filesystem::path& file);

}  // namespace halfwise
