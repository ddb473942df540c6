#include "base/limits.h"

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace halfwise {
namespace {

/// The physical memory, or less if a control group, such as a container's, says so.
size_t machine_memory() {
  auto least = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  const auto heed = [&](const std::filesystem::path& file) {
    if (size_t bytes = 0; std::ifstream(file) >> bytes) least = std::min(least, bytes);
  };
  heed("/sys/fs/cgroup/memory/memory.limit_in_bytes");
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::")) continue;
    std::filesystem::path folder = "/sys/fs/cgroup";
    for (const std::string& part : split(line.substr(3), '/')) heed((folder /= part) / "memory.max");
  }
  return least;
}

struct Ledger {
  const size_t machine = machine_memory();
  std::atomic<size_t> limit = machine;
  std::mutex mutex;
  std::multiset<size_t> limits = {machine};
};

Ledger& ledger() {
  static Ledger one;
  return one;
}

std::atomic<size_t> held_bytes = 0;

std::string size_text(double bytes) {
  return bytes < 0x1p30 ? number(bytes / 0x1p20) + " MiB" : number(bytes / 0x1p30) + " GiB";
}

}  // namespace

void check_rank(size_t rank, std::string_view what) {
  if (rank > kMostAxes)
    throw InputError("{} has {} axes, and halfwise takes up to {}; give it fewer", what, rank, kMostAxes);
}

void check_nesting(std::string_view json, std::string_view what) {
  int64_t depth = 0;
  bool quoted = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char letter = json[at];
    if (letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (!quoted && (letter == ']' || letter == '}')) --depth;
    if (!quoted && (letter == '[' || letter == '{') && ++depth > kDeepestNesting)
      throw InputError("{} nests more than {} deep, which no tool writes; save it again", what, kDeepestNesting);
  }
}

MemoryLimit::MemoryLimit(size_t bytes) : bytes_(bytes) {
  const std::scoped_lock lock(ledger().mutex);
  ledger().limits.insert(bytes);
  ledger().limit = *ledger().limits.begin();
}

MemoryLimit::~MemoryLimit() {
  const std::scoped_lock lock(ledger().mutex);
  ledger().limits.erase(ledger().limits.find(bytes_));
  ledger().limit = *ledger().limits.begin();
}

void require_memory(uint64_t count, size_t size, std::string_view what) {
  const double bytes = static_cast<double>(count) * static_cast<double>(size);
  const auto held = static_cast<double>(held_bytes);
  const size_t limit = ledger().limit;
  if (bytes + held <= static_cast<double>(limit)) return;
  const bool is_own = limit < ledger().machine;
  throw InputError("out of memory: {} needs {}, beside {} in use, and {} {}; use smaller samples, or {}", what,
                   size_text(bytes), size_text(held), is_own ? "--max-memory is" : "this machine has",
                   size_text(static_cast<double>(limit)), is_own ? "raise it" : "a larger machine");
}

size_t memory_limit() { return ledger().limit; }

size_t free_memory() {
  const size_t limit = memory_limit();
  return limit - std::min<size_t>(held_bytes, limit);
}

void hold_memory(size_t bytes) {
  require_memory(bytes, 1, "a buffer");
  held_bytes += bytes;
}

void release_memory(size_t bytes) { held_bytes -= bytes; }

}  // namespace halfwise
