// The repairs that write a runtime's own fused operators. docs/fix.md describes them.
#pragma once

#include "rewrite/fused/shape_probes.h"
#include "rewrite/repair/graph_editor.h"

namespace halfwise {

/// Whether the target has ONNX Runtime's operator of this name, and it may be written.
bool can_write(const EditContext& context, std::string_view op);
/// Whether `last` is to become that operator, which is then recorded as a repair.
bool decide_fusion(Editor& editor, const Node& last, std::string_view op);
/// Whether the target takes an attention bias with one sequence or one head for all.
bool broadcasts_attention_bias(const Target& target);

/// The main graph, while its operators are fused.
class Fusion {
 public:
  Fusion(const Model& model, EditContext& context);

  /// The sizes of axes, as (tensor, axis), times a number.
  struct Size {
    int64_t factor = 1;
    std::vector<std::pair<std::string, int64_t>> axes = {};
  };

  std::string add_ints(const std::string& hint, const Dims& values);
  /// An int64 vector that holds the sizes when the model runs.
  std::string add_shape(const Node& before, const std::string& hint, const std::vector<Size>& sizes);
  /// The size of an axis; a number if the probes agree on it.
  Size size_of_axis(const std::string& tensor, int64_t axis);

  Editor editor;
  ShapeProbes probes;
};

/// Comes before the other repairs, which would fold a GELU's last factor into the next weights.
void fuse_gelus(Editor& editor);

// The passes that come after the other repairs, in order.
void fuse_attention_nodes(Fusion& fusion);
void fuse_skip_norms(Fusion& fusion);
/// Has each Shape of a tensor whose values nothing needs any more follow from tensors that are needed.
void release_shape_sources(Fusion& fusion);

/// Runs those passes. The model's nodes must all be written for its opset.
Model with_fused_operators(Model model, EditContext& context);

}  // namespace halfwise
