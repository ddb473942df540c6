// What trtexec's --exportLayerInfo says of the precision that each node ran in.
#pragma once

#include <filesystem>

#include "ops/types.h"

namespace halfwise {

struct LayerCheck {
  enum class Status : uint8_t { kObeyed, kDiffers, kUnknown };
  std::string node;
  std::string op;
  DType asked = DType::kUndefined;
  Status status = Status::kUnknown;
  std::string layer = {};     // empty if none names the node
  std::string ran = {};       // "float16", "tf32"; empty if unknown
  bool sums_in_fp16 = false;  // by the name of its layer's tactic
};

/// A check for each node that computes floats. `planned` replaces the types of the nodes whose names or first outputs
/// it has. Throws InputError if the file is not such a list of layers.
std::vector<LayerCheck> check_layers(const Model& model, const Types& types, const std::filesystem::path& file,
                                     const std::map<std::string, DType>& planned);

}  // namespace halfwise
