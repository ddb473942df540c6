// Makes a file that no runtime here would load into a model that can be judged.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace halfwise {

/// A type that a converter left wrong, and that a Cast has mended.
struct StaleType {
  std::string tensor;  // where the type comes from: a node with an attribute for it, a weight, or else where it clashes
  std::string finding;
  bool lost_digits = false;  // it is a weight that had to stay FP32, and its values are not round
};

struct Adaptation {
  std::vector<StaleType> stale_types = {};
  /// The plugins that the file ends in, with what follows them. Its outputs are the file's.
  std::optional<Model> ending = {};
  std::vector<std::string> plugins = {};  // their labels

  /// `front` is what adapt() left, or a model that was made from that. Gives it its ending back.
  [[nodiscard]] Model completed(Model front) const;
};

/// Mends stale types, and cuts the model before any unknown plugin that no layer follows. The tensors that enter the
/// plugin become outputs. With `before_nms` the same goes for the NMS plugins that are known, since a tolerance cannot
/// judge picks among nearly equal scores. Throws InputError for whatever else breaks ONNX's rules on types.
Adaptation adapt(Model& model, bool before_nms);

}  // namespace halfwise
