// The storage under tensors and documents: files that are mapped, and files that appear whole or not at all.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string_view>

namespace halfwise {

struct MappedFile {
  std::shared_ptr<std::byte> bytes;
  size_t size = 0;

  [[nodiscard]] std::string_view text() const { return {reinterpret_cast<const char*>(bytes.get()), size}; }
};

/// Maps a file for reading. `what` names it in errors: "the model".
MappedFile map_file(const std::filesystem::path& path, std::string_view what);

/// Throws InputError unless a file can be created at `path`. Lets a long job fail before it starts.
void check_writable(const std::filesystem::path& path);

/// A file that takes its place only on commit(). Until then, whatever was at the path is untouched.
class PendingFile {
 public:
  explicit PendingFile(std::filesystem::path path);
  ~PendingFile();
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  void write(std::string_view bytes);
  [[nodiscard]] size_t size() const { return size_; }
  /// Does all of commit() that can take long or find the disk full, for files that are to appear together.
  void finish();
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path scratch_;
  int descriptor_ = -1;
  bool is_direct_ = false;
  size_t size_ = 0;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace halfwise
