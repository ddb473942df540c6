#include "base/file_kinds.h"

#include <cstdint>

#include "base/error.h"
#include "base/limits.h"

namespace halfwise {
namespace {

/// Ultralytics puts a length and that many bytes of JSON before an engine.
std::string_view after_metadata(std::string_view bytes) {
  constexpr size_t kWidth = 4;
  if (bytes.size() <= kWidth || bytes[kWidth] != '{') return bytes;
  size_t length = 0;
  for (size_t i = 0; i < kWidth; ++i) length |= size_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  return kWidth + length < bytes.size() ? bytes.substr(kWidth + length) : bytes;
}

}  // namespace

std::optional<std::string_view> mistaken_kind(std::string_view bytes) {
  constexpr size_t kStart = 1024;
  constexpr size_t kSafetensorsLength = 8;
  const std::string_view start = bytes.substr(0, kStart);
  if (bytes.empty()) return "it is empty; write or copy it again";
  if (is_lfs_pointer(bytes)) return "it is a Git LFS pointer; run `git lfs pull` to fetch the file";
  if (bytes.starts_with(kEngineMagic))
    return "it is an engine, which only `run`, `bench` and the second place of `compare` take; give the ONNX file";
  if (after_metadata(bytes).starts_with("ftrt") || after_metadata(bytes).starts_with("ptrt"))
    return "it is a TensorRT engine, which only TensorRT can read; give the ONNX file that it was built from, and the "
           "engine's outputs to `halfwise explain --observed`";
  if ((bytes.starts_with("PK") && start.find("/data.pkl") != std::string_view::npos) ||
      bytes.starts_with(kOldCheckpointMagic))
    return "it is a PyTorch checkpoint, which is never loaded; export a model with torch.onnx.export, and save tensors "
           "with numpy.savez";
  if (bytes.size() > kSafetensorsLength && bytes[kSafetensorsLength] == '{' &&
      start.find("data_offsets") != std::string_view::npos)
    return "it is a safetensors file, which has weights and no graph; export the model with torch.onnx.export";
  if (bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5)
    return "it is a Python pickle, which is never loaded; export a model to ONNX, and save arrays with numpy.savez";
  return std::nullopt;
}

void check_json(std::string_view bytes, const std::filesystem::path& path) {
  const std::string name = fmt::format("'{}'", path.string());
  if (const auto kind = mistaken_kind(bytes)) throw InputError("{} is not JSON: {}", name, *kind);
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    throw InputError("{} is UTF-16, as PowerShell writes; save it as UTF-8", name);
  check_nesting(bytes, name);
  constexpr size_t kGrowth = 4;  // of text into values
  require_memory(bytes.size(), kGrowth, name);
}

}  // namespace halfwise
