#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace halfwise {

namespace fs = std::filesystem;

namespace {

/// A name beside `path` that no other writer has. It is short, since `path`'s own may be as long as names can be.
fs::path scratch_beside(const fs::path& path) {
  static std::atomic<int> count = 0;
  return path.parent_path() / fmt::format(".halfwise-{}-{}.part", getpid(), count++);
}

std::string link_to(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

}  // namespace

MappedFile map_file(const fs::path& path, std::string_view what) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    throw InputError("cannot open {} '{}': {}; check the path", what, path.string(), std::strerror(errno));
  }
  struct stat status {};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const auto size = static_cast<size_t>(status.st_size);
  void* memory = regular && size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int cause = errno;
  close(descriptor);
  if (!regular) throw InputError("{} '{}' is not a file; give the path of the file itself", what, path.string());
  if (memory == MAP_FAILED) throw InputError("cannot read {} '{}': {}", what, path.string(), std::strerror(cause));
  if (memory == nullptr) return {};
  return {{static_cast<std::byte*>(memory), [size](std::byte* start) { munmap(start, size); }}, size};
}

void check_writable(const fs::path& path) { const PendingFile trial(path); }

PendingFile::PendingFile(fs::path path) : path_(std::move(path)) {
  std::error_code ignored;
  if (fs::is_directory(path_, ignored) || !path_.has_filename()) {
    throw InputError("cannot write '{}': it is a folder; give a file name", path_.string());
  }
  if (fs::exists(path_, ignored) && !fs::is_regular_file(path_, ignored)) {
    // A pipe or a device such as /dev/stdout must not be replaced, so it is written to directly.
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    is_direct_ = true;
  } else {
    // A file with no name leaves nothing behind, even after a kill. Some file systems have none.
    if (fs::exists("/proc/self/fd", ignored))
      descriptor_ = open(absolute(path_).parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor_ < 0) {
      scratch_ = scratch_beside(path_);
      descriptor_ = open(scratch_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    }
    if (struct stat old{}; descriptor_ >= 0 && stat(path_.c_str(), &old) == 0) fchmod(descriptor_, old.st_mode & 0777);
  }
  if (descriptor_ < 0) fail();
}

PendingFile::~PendingFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!scratch_.empty()) unlink(scratch_.c_str());
}

void PendingFile::fail() const {
  throw InputError("cannot write '{}': {}; choose a folder that exists, is writable and has room", path_.string(),
                   std::strerror(errno));
}

void PendingFile::write(std::string_view bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes.remove_prefix(written);
  }
}

void PendingFile::finish() {
  if (descriptor_ < 0) return;
  if (!is_direct_ && fsync(descriptor_) != 0 && errno != EINVAL) fail();
  if (!is_direct_ && scratch_.empty()) {
    scratch_ = scratch_beside(path_);
    unlink(scratch_.c_str());  // of an earlier process with our number
    if (linkat(AT_FDCWD, link_to(descriptor_).c_str(), AT_FDCWD, scratch_.c_str(), AT_SYMLINK_FOLLOW) != 0) fail();
  }
  if (close(std::exchange(descriptor_, -1)) != 0) fail();
}

void PendingFile::commit() {
  finish();
  if (!is_direct_ && rename(scratch_.c_str(), path_.c_str()) != 0) fail();
  scratch_.clear();
}

void write_file(const fs::path& path, std::string_view bytes) {
  PendingFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace halfwise
