// The TensorRT plugins of mmdeploy that are standard operators by other names. Those for NMS are in detection.cpp.
#include <array>

#include "ops/operators.h"

namespace halfwise {
namespace {

using Attributes = decltype(Node::attributes);

Values as_standard(const Call& call, const char* op, const Values& inputs, Attributes attributes) {
  const Node node{op, call.node().inputs, call.node().outputs, std::move(attributes), call.node().name};
  return Operators::all().lower(Call(node, inputs, call.lowering(), call.repeat()));
}

std::string numbered_mode(const Call& call, const char* attribute, const std::array<const char*, 3>& modes) {
  const int64_t number = call.integer(attribute, 0);
  if (number < 0 || number >= std::ssize(modes))
    throw InputError("halfwise does not know the {} {}", attribute, number);
  return modes[number];
}

Values grid_sampler(const Call& call) {
  return as_standard(call, "GridSample", call.inputs(),
                     {{"mode", numbered_mode(call, "interpolation_mode", {"linear", "nearest", "cubic"})},
                      {"padding_mode", numbered_mode(call, "padding_mode", {"zeros", "border", "reflection"})},
                      {"align_corners", call.integer("align_corners", 0)}});
}

/// `inputs` are in DeformConv's order.
Values deformable(const Call& call, const Values& inputs) {
  const Dims padding = call.per_axis("padding", 2, 0);
  return as_standard(call, "DeformConv", inputs,
                     {{"strides", call.per_axis("stride", 2, 1)},
                      {"dilations", call.per_axis("dilation", 2, 1)},
                      {"pads", Dims{padding[0], padding[1], padding[0], padding[1]}},
                      {"group", call.integer("groups", 1)},
                      {"offset_group", call.integer("deform_groups", call.integer("deformable_groups", 1))}});
}

/// Each region begins with the number of its image.
Values mmcv_roi_align(const Call& call) {
  Attributes attributes = call.node().attributes;
  attributes["coordinate_transformation_mode"] =
      std::string(call.flag("aligned", true) ? "half_pixel" : "output_half_pixel");
  return as_standard(call, "RoiAlign",
                     {call[0], slice(call[1], 1, 1, 4), cast(squeeze(slice(call[1], 1, 0, 1), 1), DType::kI64)},
                     attributes);
}

}  // namespace

void add_plugins(Operators& ops) {
  ops.add("grid_sampler", grid_sampler);
  ops.add("MMCVDeformConv2d", [](const Call& c) { return deformable(c, {c[0], c[2], c[1]}); });
  ops.add("MMCVModulatedDeformConv2d", [](const Call& c) {
    return deformable(c, {c[0], c[3], c[1], c.optional(4), c[2]});
  });
  ops.add("MMCVRoiAlign", mmcv_roi_align);
  // Its maximum is over whole samples, and RoiAlign's over their four weighted corners.
  ops.limit("MMCVRoiAlign", [](const Node& node) { return node.get<std::string>("mode", "avg") == "avg"; });
  ops.add("TRTInstanceNormalization",
          [](const Call& c) { return as_standard(c, "InstanceNormalization", c.inputs(), c.node().attributes); });
}

}  // namespace halfwise
