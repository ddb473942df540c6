// Each thread sums a few neighbouring channels of one place. This serves depthwise and small convolutions, and is what
// cuDNN's engines are checked against.
#include "backend/cuda/body_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/scalar_source.h"

namespace halfwise::cuda {
namespace {

/// The weights with the output channel last: [taps, channels read, groups, channels written].
WeightPacking by_output_channel(const View& weights, const Tensor& stored, int64_t groups, bool transposed) {
  const int64_t filters = weights.shape[0] / groups;
  const Dims shape = {groups, filters, weights.size() / weights.shape[0] / weights.shape[1], weights.shape[1]};
  return {{stored}, fmt::format("by channel {} {}", to_string(shape), transposed), [=] {
            return stored.reshaped(shape).transposed(transposed ? Dims{2, 1, 0, 3} : Dims{2, 3, 0, 1});
          }};
}

}  // namespace

KernelLaunch direct_convolution(const Part& part, const CodegenOptions& options, Specialization level) {
  const Step& step = *part.core;
  const auto& [geometry, transposed, sum_block] = std::get<kernel::Conv>(step.kernel);
  const View& image = step.inputs[0];
  const View& weights = step.inputs[1];
  const int64_t axes = rank_of(image.shape) - 2;
  const int64_t channels = step.output.shape[1];
  const int64_t reads = image.shape[1] / geometry.groups;
  const int64_t writes = channels / geometry.groups;
  const bool packed =
      options.is_constant(weights) && options.schedule.buffers[weights.buffer].elements == weights.size();
  const bool depthwise = reads == 1 && writes == 1 && image.offset % 8 == 0 && image.strides[1] == 1;
  const int64_t shared = !packed ? 1 : depthwise ? channels : writes;  // channels whose sums run alike
  const int width = shared % 8 == 0 && is_half(weights.dtype) ? 8 : shared % 4 == 0 ? 4 : 1;
  const std::string type = type_name(weights.dtype);

  const Body body = body_with_bias(part);
  std::vector<View> views = body.views();
  views.insert(views.end(), {image, weights});
  SourceWriter out(options, level, views);
  BodyWriter(out, body, width).define_struct("Body");
  out.open_kernel_for_each(step.output.size() / width);
  out.line("const Index o = {};", out.quotient("i", channels / width));
  out.line("const Index n = i * {} - o * {};\nBody::Loaded loaded;\nBody::load(w, loaded, o, n);\nIndex rest = o;",
           width, out.index(channels));
  for (int64_t axis = axes; axis > 0; --axis) {
    out.line("const Index above{} = {};", axis, out.quotient("rest", step.output.shape[axis + 1]));
    out.line("const Offset c{0} = rest - above{0} * {1};\nrest = above{0};", axis,
             out.index(step.output.shape[axis + 1]));
  }
  out.line("const Index group = {};", out.quotient("n", writes));
  out.line("const Index own = n - group * {};", out.index(writes));
  out.line("const Index reads = {};", out.index(reads));
  out.line("const Offset apart = {};", out.index(image.strides[1]));
  out.line("const auto* image = {};", out.pointer(image));
  out.line("const Offset at0 = rest * {} + group * reads * apart;", out.index(image.strides[0]));

  // The weight for a tap and a channel read is at first + tap * per_tap + channel * per_read.
  const int64_t filter = weights.size() / weights.shape[0];
  if (packed) {
    const Tensor& stored = options.schedule.buffers[weights.buffer].constant;
    out.line("const auto* first = {} + n;",
             out.pointer(by_output_channel(weights, stored, geometry.groups, transposed), type));
  } else {
    out.line("const Index filter = {};", out.index(filter));
    out.line("const auto* first = {} + {};", out.pointer(weights),
             transposed ? "group * reads * filter + own" : "n * filter");
  }
  out.line("const Index per_tap = {};", out.index(packed ? reads * channels : weights.shape[1]));
  out.line("const Index per_read = {}, tap0 = 0;", out.index(packed ? channels : transposed ? filter : 1));

  out.line("float totals[{}] = {{}};", width);
  constexpr int64_t kMostUnrolled = 25;
  for (int64_t axis = 1; axis <= axes; ++axis) {
    const int64_t taps = weights.shape[axis + 1];
    const bool unrolls = reads == 1 && element_count(weights.shape, axis + 1, axes + 2) <= kMostUnrolled;
    const std::string count = unrolls ? std::to_string(taps) : out.index(taps);
    out.line("#pragma unroll {}\nfor (Index k = 0; k < {}; ++k) {{\nconst Index tap{} = tap{} * {} + k;",
             unrolls ? taps : 1, count, axis, axis - 1, count);
    out.line("const Offset stride = {};", out.index(geometry.strides[axis - 1]));
    out.line("Offset place = k * {};", out.index(geometry.dilations[axis - 1]));
    out.line("place -= {};", out.index(geometry.pads_begin[axis - 1]));
    if (transposed) out.line("if ((c{0} - place) % stride != 0) continue;\nplace = (c{0} - place) / stride;", axis);
    if (!transposed) out.line("place += c{} * stride;", axis);
    out.line("const bool inside{} = {}Index(place) < {};", axis, axis > 1 ? fmt::format("inside{} && ", axis - 1) : "",
             out.index(image.shape[axis + 1]));
    out.line("const Offset at{} = at{} + place * {};", axis, axis - 1, out.index(image.strides[axis + 1]));
  }
  // A tap in the padding reads the first element and adds nothing. Without a branch, the loads of all taps overlap.
  out.line("const bool inside = inside{0};\nconst auto* data = image + (inside ? at{0} : 0);", axes);
  out.line("{}", reads == 1 ? "{ const Index c = 0;"
                            : "#pragma unroll 4\nfor (Index c = 0; c < (inside ? reads : 0); ++c) {");
  out.line("const auto* weights = first + tap{} * per_tap + c * per_read;", axes);
  out.line(fmt::runtime(width > 1 ? "Pack<{0}, {1}> by;\nby.load<true>(weights);"
                                  : "const Loose<{0}, 1> by = {{*weights}};"),
           type, width);
  const bool reads_pack = depthwise && width > 1;
  if (reads_pack) out.line("Pack<{}, {}> values;\nvalues.load<false>(data);", type_name(image.dtype), width);
  if (!reads_pack)
    out.line("const Loose<{0}, 1> values = {{{0}({1}(data[Offset(c * apart)]))}};", type,
             image.dtype == weights.dtype ? "" : "float");
  out.line(
      "EACH(e, {}) {{\nconst float next = fmaf(float(values[e]), float(by[e]), totals[e]);\ntotals[e] = inside ? next "
      ": totals[e];\n}}",
      width);
  out.line("{}\nBody::finish(w, loaded, totals, o, n, true);", std::string(axes + 1, '}'));
  out.launch().needs_cache = true;
  return out.finish();
}

}  // namespace halfwise::cuda
