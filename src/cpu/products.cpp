#include "cpu/products.h"

#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>

#include "tensor/derived_cache.h"
#include "tensor/error.h"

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

View matrix_of(View view) {
  view.shape.erase(view.shape.begin());
  view.strides.erase(view.strides.begin());
  return view;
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

/// One call of sgemm for each matrix. It needs no set-up, which suits small products and operands that change.
Task sgemm_task(const Step& step) {
  return [a = step.inputs[0], b = step.inputs[1]](Inputs inputs, std::byte* output) {
    const int64_t batch = a.shape[0];
    const int64_t rows = a.shape[1];
    const int64_t depth = a.shape[2];
    const int64_t columns = b.shape[2];
    const auto multiply = [&](int64_t index) {
      const bool a_by_rows = a.strides[2] == 1;
      const bool b_by_rows = b.strides[2] == 1;
      return dnnl_sgemm(a_by_rows ? 'N' : 'T', b_by_rows ? 'N' : 'T', rows, columns, depth, 1,
                        reinterpret_cast<const float*>(inputs[0]) + index * a.strides[0], a.strides[a_by_rows ? 1 : 2],
                        reinterpret_cast<const float*>(inputs[1]) + index * b.strides[0], b.strides[b_by_rows ? 1 : 2],
                        0, reinterpret_cast<float*>(output) + index * rows * columns, columns) == dnnl_success;
    };
    bool succeeded = true;
    if (batch >= omp_get_max_threads() && batch > 1 && batch * rows * depth * columns > kParallelElements) {
#pragma omp parallel for reduction(&& : succeeded)
      for (int64_t index = 0; index < batch; ++index) succeeded = multiply(index) && succeeded;
    } else {
      for (int64_t index = 0; index < batch; ++index) succeeded = multiply(index) && succeeded;
    }
    if (!succeeded) throw InternalError("oneDNN cannot multiply {} by {}", to_string(a.shape), to_string(b.shape));
    return true;
  };
}

}  // namespace

struct Products::State {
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

  Prepared task(const dnnl::primitive& primitive, const Argument& from, const Argument& to, const View& weights,
                const Buffer& buffer, const memory::desc& wanted, const memory::desc& bias = {}) {
    std::unordered_map<int, memory> bound;
    const bool constant = buffer.is_constant();
    if (constant) bound[DNNL_ARG_WEIGHTS] = pack(buffer.constant, weights, wanted);
    Task run = [=, this, given = describe(weights)](Inputs inputs, std::byte* output) {
      const auto wrap = [this](const memory::desc& layout, const std::byte* data) {
        return memory(layout, engine, const_cast<std::byte*>(data));
      };
      std::unordered_map<int, memory> all = bound;
      all[from.role] =
          from.given == from.wanted ? wrap(from.given, inputs[0]) : repack(from.given, inputs[0], from.wanted);
      all[to.role] = to.given == to.wanted ? wrap(to.given, output) : memory(to.wanted, engine);
      if (!constant) all[DNNL_ARG_WEIGHTS] = repack(given, inputs[1], wanted);
      if (inputs.size() > 2) all[DNNL_ARG_BIAS] = wrap(bias, inputs[2]);
      primitive.execute(stream, all);
      if (to.given != to.wanted) {
        memory result = wrap(to.given, output);
        dnnl::reorder(all[to.role], result).execute(stream, all[to.role], result);
      }
      return true;
    };
    return {std::move(run), constant};
  }
};

Products::Products() : state_(std::make_unique<State>()) {}

Products::~Products() = default;

void Products::sweep() { state_->packed.sweep(); }

Products::Prepared Products::prepare(const kernel::MatMul& /*matmul*/, const Step& step, const Buffer& weights) {
  constexpr int64_t kWorthPacking = 1 << 20;  // multiply-adds
  const View a = matrix_of(step.inputs[0]);
  const View b = matrix_of(step.inputs[1]);
  const View c = matrix_of(step.output);
  const bool plain = step.output.shape[0] == 1 && a.is_dense({0, 1}) && (b.is_dense({0, 1}) || b.is_dense({1, 0}));
  if (!weights.is_constant() || !plain || a.shape[0] * b.size() < kWorthPacking) return {sgemm_task(step), false};
  const auto product = implement<dnnl::matmul>(state_->engine, describe(a), any_layout(b.shape), describe(c));
  return state_->task(dnnl::matmul(product), {DNNL_ARG_SRC, describe(a), describe(a)},
                      {DNNL_ARG_DST, describe(c), describe(c)}, b, weights, product.weights_desc());
}

Products::Prepared Products::prepare(const kernel::Conv& conv, const Step& step, const Buffer& weights) {
  const ConvGeometry& geometry = conv.geometry;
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

  // For some shapes oneDNN has only its slow reference code in channels-last. Two reorders then cost far less.
  const auto best = [&](const auto& implement_for) {
    auto direct = implement_for(input, output);
    const bool slow = std::string_view(direct.impl_info_str()).starts_with("ref");
    return slow ? implement_for(any_layout(step.inputs[0].shape), any_layout(step.output.shape)) : direct;
  };

  if (conv.transposed) {
    const auto adjoint = best([&](const memory::desc& from, const memory::desc& to) {
      return implement_adjoint(state_->engine, kDirect, to, any_layout(kernel.shape), from, geometry.strides, gaps,
                               geometry.pads_begin, geometry.pads_end);
    });
    return state_->task(dnnl::convolution_backward_data(adjoint), {DNNL_ARG_DIFF_DST, input, adjoint.diff_dst_desc()},
                        {DNNL_ARG_DIFF_SRC, output, adjoint.diff_src_desc()}, kernel, weights, adjoint.weights_desc());
  }
  const memory::desc bias = step.inputs.size() > 2 ? describe(step.inputs[2]) : memory::desc();
  const auto forward = best([&](const memory::desc& from, const memory::desc& to) {
    return implement<dnnl::convolution_forward>(state_->engine, dnnl::prop_kind::forward_inference, kDirect, from,
                                                any_layout(kernel.shape), bias, to, geometry.strides, gaps,
                                                geometry.pads_begin, geometry.pads_end);
  });
  return state_->task(dnnl::convolution_forward(forward), {DNNL_ARG_SRC, input, forward.src_desc()},
                      {DNNL_ARG_DST, output, forward.dst_desc()}, kernel, weights, forward.weights_desc(), bias);
}

}  // namespace halfwise::cpu
