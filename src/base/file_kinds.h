// Files that are given by mistake.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace halfwise {

/// What the file of an engine starts with, which is not ONNX.
constexpr std::string_view kEngineMagic = "halfwise-engine ";

/// A pickled number, with which PyTorch began its files before they were archives.
constexpr std::string_view kOldCheckpointMagic = "\x80\x02\x8a\x0a";

inline bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with("version https://git-lfs"); }

/// For a file that its reader cannot use: what it is instead and what to do, as in "it is empty; ...".
std::optional<std::string_view> mistaken_kind(std::string_view bytes);

/// Throws InputError if a file that should be JSON is known for something else, or nests too deep.
void check_json(std::string_view bytes, const std::filesystem::path& path);

}  // namespace halfwise
