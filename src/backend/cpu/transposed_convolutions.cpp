#include "backend/cpu/transposed_convolutions.h"

#include <oneapi/dnnl/dnnl.hpp>

#include "base/error.h"
#include "tensor/derived_cache.h"

namespace halfwise::cpu {
namespace {

using Inputs = std::span<const std::byte* const>;
using dnnl::memory;

constexpr auto kFloat = memory::data_type::f32;

memory::desc describe(const View& view) { return {view.shape, kFloat, view.strides}; }

memory::desc any_layout(const Dims& shape) { return {shape, kFloat, memory::format_tag::any}; }

memory::desc describe_image(const View& view) {
  return {view.shape, kFloat, view.shape.size() == 4 ? memory::format_tag::nhwc : memory::format_tag::ndhwc};
}

/// Version 3 of oneDNN dropped the descriptor that version 2 wants between the arguments and the implementation.
template <class Primitive, class... Args>
typename Primitive::primitive_desc implement(const dnnl::engine& engine, const Args&... args) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, args...};
#else
  return {typename Primitive::desc(args...), engine};
#endif
}

template <class... Args>
dnnl::convolution_backward_data::primitive_desc implement_adjoint(const dnnl::engine& engine, const Args&... args) {
  const auto hint = implement<dnnl::convolution_forward>(engine, dnnl::prop_kind::forward_training, args...);
#if DNNL_VERSION_MAJOR >= 3
  return {engine, args..., hint};
#else
  return {dnnl::convolution_backward_data::desc(args...), engine, hint};
#endif
}

}  // namespace

struct TransposedConvolutions::State {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  DerivedCache<std::shared_ptr<std::vector<memory>>> packed;  // each layout that a weight was wanted in

  memory repack(const memory::desc& given, const std::byte* data, const memory::desc& wanted) {
    memory source(given, engine, const_cast<std::byte*>(data));  // only read
    memory result(wanted, engine);
    dnnl::reorder(source, result).execute(stream, source, result);
    return result;
  }

  memory pack(const Tensor& constant, const View& view, const memory::desc& wanted) {
    const std::string recipe = fmt::format("{}{}{}", view.offset, to_string(view.shape), to_string(view.strides));
    const auto layouts = packed.get(constant, recipe, std::make_shared<std::vector<memory>>);
    for (const memory& layout : *layouts) {
      if (layout.get_desc() == wanted) return layout;
    }
    const Tensor wide = constant.converted(DType::kF32);
    return layouts->emplace_back(repack(describe(view), wide.bytes() + view.offset * sizeof(float), wanted));
  }

  /// A step's first input or its output: what it is to a primitive, its layout, and the layout that the primitive
  /// wants.
  struct Argument {
    int role;
    memory::desc given;
    memory::desc wanted;
  };

  Task task(const dnnl::primitive& primitive, const Argument& from, const Argument& to, const View& weights,
            const Buffer& buffer, const memory::desc& wanted) {
    std::unordered_map<int, memory> bound;
    const bool constant = buffer.is_constant();
    if (constant) bound[DNNL_ARG_WEIGHTS] = pack(buffer.constant, weights, wanted);
    return [=, this, given = describe(weights)](Inputs inputs, std::byte* output) {
      const auto wrap = [this](const memory::desc& layout, const std::byte* data) {
        return memory(layout, engine, const_cast<std::byte*>(data));
      };
      std::unordered_map<int, memory> all = bound;
      all[from.role] =
          from.given == from.wanted ? wrap(from.given, inputs[0]) : repack(from.given, inputs[0], from.wanted);
      all[to.role] = to.given == to.wanted ? wrap(to.given, output) : memory(to.wanted, engine);
      if (!constant) all[DNNL_ARG_WEIGHTS] = repack(given, inputs[1], wanted);

      primitive.execute(stream, all);
      if (to.given != to.wanted) {
        memory result = wrap(to.given, output);
        dnnl::reorder(all[to.role], result).execute(stream, all[to.role], result);
      }
      return true;
    };
  }
};

TransposedConvolutions::TransposedConvolutions() = default;

TransposedConvolutions::~TransposedConvolutions() = default;

TransposedConvolutions::State& TransposedConvolutions::state() {
  if (!state_) state_ = std::make_unique<State>();
  return *state_;
}

void TransposedConvolutions::sweep() {
  if (state_) state_->packed.sweep();
}

Task TransposedConvolutions::prepare(const Step& step, const Buffer& weights) {
  const ConvGeometry& geometry = std::get<kernel::Conv>(step.kernel).geometry;
  View kernel = step.inputs[1];
  if (geometry.groups > 1) {
    kernel.shape[0] /= geometry.groups;
    kernel.shape.insert(kernel.shape.begin(), geometry.groups);
    kernel.strides = row_major_strides(kernel.shape);
  }
  Dims gaps = geometry.dilations;  // oneDNN counts the elements skipped
  for (int64_t& gap : gaps) --gap;
  const memory::desc input = describe_image(step.inputs[0]);
  const memory::desc output = describe_image(step.output);
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;  // Winograd would change the rounding

  const auto implement_for = [&](const memory::desc& from, const memory::desc& to) {
    return implement_adjoint(state().engine, kDirect, to, any_layout(kernel.shape), from, geometry.strides, gaps,
                             geometry.pads_begin, geometry.pads_end);
  };
  auto adjoint = implement_for(input, output);
  // For some shapes oneDNN has only its slow reference code in channels-last. Two reorders then cost far less.
  if (std::string_view(adjoint.impl_info_str()).starts_with("ref"))
    adjoint = implement_for(any_layout(step.inputs[0].shape), any_layout(step.output.shape));
  return state().task(dnnl::convolution_backward_data(adjoint), {DNNL_ARG_DIFF_DST, input, adjoint.diff_dst_desc()},
                      {DNNL_ARG_DIFF_SRC, output, adjoint.diff_src_desc()}, kernel, weights, adjoint.weights_desc());
}

}  // namespace halfwise::cpu
