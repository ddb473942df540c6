// No command writes over what it reads.
#pragma once

#include <set>

#include "graph/graph.h"
#include "halfwise/options.h"
#include "samples/sample_files.h"

namespace halfwise {

/// Knows every file that the options give for reading, under whatever name or link.
class OverwriteGuard {
 public:
  explicit OverwriteGuard(const Options& options);

  /// Also guards what `path` stands for as samples or saved outputs.
  void add_samples(const std::filesystem::path& path, Side side, bool with_media = false);
  void add_file(const std::filesystem::path& file);

  [[nodiscard]] bool reads(const std::filesystem::path& file) const;
  /// Throws InputError if `output` cannot be written, is read, or would be taken for a sample by the next command.
  void operator()(const std::filesystem::path& output) const;

 private:
  using FileId = std::pair<uint64_t, uint64_t>;  // the device and the inode

  static std::optional<FileId> id_of(const std::filesystem::path& path);

  std::set<FileId> files_;
  std::map<FileId, SampleFormat> folders_;  // that samples are read from
};

/// For a single file.
inline void check_destination(const Options& options, const std::filesystem::path& output) {
  OverwriteGuard{options}(output);
}

/// Throws InputError if a file that the options ask for is one that they name for reading, or for other writing.
void check_destinations(const Options& options);

/// Throws InputError if writing one of those files would replace the external data of `model`.
void protect_data(const Options& options, const Model& model);

}  // namespace halfwise
