#include "samples/sample_files.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "base/error.h"

namespace halfwise {
namespace {

namespace fs = std::filesystem;

bool is_naturally_before(const fs::path& left, const fs::path& right) {
  return std::ranges::lexicographical_compare(left, right, [](const fs::path& one, const fs::path& other) {
    return strverscmp(one.c_str(), other.c_str()) < 0;
  });
}

/// The entries of a folder, by format.
class Listing {
 public:
  /// Goes `depth` levels of subfolders down.
  Listing(const fs::path& folder, Side side, bool with_media, int depth) : side_(side), with_media_(with_media) {
    add(folder, depth);
  }

  [[nodiscard]] SampleFiles preferred() const {
    using enum SampleFormat;
    // Of these, the rarer have strayed in: a plot among arrays, or a mean among photos.
    const SampleFormat commonest =
        std::ranges::max(std::array{kNpy, kImage, kAudio}, {}, [this](SampleFormat format) { return count(format); });
    SampleFiles files;
    for (const SampleFormat format : {kNpz, kTestSet, commonest, kJson}) {
      if (files.format == kOther && count(format) > 0) files = {format, entries_.at(format), {}};
    }
    for (const auto& [format, paths] : entries_) {
      if (format != files.format || format == kOther)
        files.skipped.insert(files.skipped.end(), paths.begin(), paths.end());
    }
    return files;
  }

 private:
  [[nodiscard]] size_t count(SampleFormat format) const {
    return entries_.contains(format) ? entries_.at(format).size() : 0;
  }

  void add(const fs::path& folder, int depth) {
    std::error_code error;
    if (!visited_.insert(fs::weakly_canonical(folder, error)).second) return;  // a link that leads back
    std::vector<fs::path> paths(fs::directory_iterator(folder, error), fs::directory_iterator{});
    if (error) throw InputError("cannot read the folder '{}': {}", folder.string(), error.message());
    std::ranges::sort(paths, is_naturally_before);
    for (const fs::path& path : paths) {
      if (path.filename().string().starts_with('.') || path.filename() == "__MACOSX") continue;
      if (!fs::is_directory(path, error)) {
        const SampleFormat format = format_by_name(path);
        const bool is_media = format == SampleFormat::kImage || format == SampleFormat::kAudio;
        entries_[is_media && !with_media_ ? SampleFormat::kOther : format].push_back(path);
      } else if (!test_set_files(path, side_).empty()) {
        entries_[SampleFormat::kTestSet].push_back(path);
      } else if (depth > 0) {
        add(path, depth - 1);
      } else {
        entries_[SampleFormat::kOther].push_back(path);
      }
    }
  }

  Side side_;
  bool with_media_;
  std::map<SampleFormat, std::vector<fs::path>> entries_;
  std::set<fs::path> visited_;
};

}  // namespace

SampleFiles find_sample_files(const fs::path& path, Side side, bool with_media) {
  std::error_code missing;
  if (!fs::is_directory(path, missing)) return {format_by_name(path), {path}, {}};
  if (!test_set_files(path, side).empty()) return {SampleFormat::kTestSet, {path}, {}};
  SampleFiles top = Listing(path, side, with_media, 0).preferred();
  if (!top.paths.empty() && top.format != SampleFormat::kJson) return top;
  constexpr int kDeepest = 3;  // as in split/speaker/chapter/
  SampleFiles all = Listing(path, side, with_media, kDeepest).preferred();
  // JSON beside folders of photos or recordings describes them.
  return top.paths.empty() || all.are_media() ? all : top;
}

std::vector<fs::path> test_set_files(const fs::path& folder, Side side) {
  std::vector<fs::path> files;
  for (std::error_code missing;;) {
    fs::path next = folder / fmt::format("{}_{}.pb", side == Side::kInputs ? "input" : "output", files.size());
    if (!fs::exists(next, missing)) return files;
    files.push_back(std::move(next));
  }
}

SampleFormat format_by_name(const fs::path& file) {
  using enum SampleFormat;
  if (has_extension(file, {".npz"})) return kNpz;
  if (has_extension(file, {".npy"})) return kNpy;
  if (has_extension(file, {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"})) return kImage;
  if (has_extension(file, {".wav"})) return kAudio;
  return has_extension(file, {".json"}) ? kJson : kOther;
}

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::find(extensions, extension) != extensions.end();
}

std::string name_under(const fs::path& root, const fs::path& file) {
  return (file == root ? (file / "").parent_path().filename() : file.lexically_relative(root)).string();
}

}  // namespace halfwise
