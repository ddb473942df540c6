#include "backend/cuda/gemm_layout.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/scalar_source.h"

namespace halfwise::cuda {
namespace {

constexpr int64_t kStepBytes = 128;
constexpr int64_t kFilterRun = 32;      // that four threads share
constexpr int64_t kSpareFilters = 256;  // the last tile may reach this far beyond the weights

View as_matrix(View view, int64_t rows, int64_t terms, int64_t stride) {
  view.shape = {rows, terms};
  view.strides = {rows == 1 ? round_up(terms, word_terms(view.dtype)) : stride, 1};
  return view;
}

std::optional<GemmLayout> matrix_layout(const View& data) {
  const int64_t word = word_terms(data.dtype);
  if (data.shape[0] != 1 || data.strides[2] != 1 || data.offset % word != 0 || data.shape[2] % word != 0)
    return std::nullopt;
  if (data.shape[1] > 1 && data.strides[1] % word != 0) return std::nullopt;
  GemmLayout layout;
  layout.tiling.data = as_matrix(data, data.shape[1], data.shape[2], data.strides[1]);
  return layout;
}

std::optional<GemmLayout> image_layout(const Step& core, ConvGeometry geometry) {
  const View& weights = core.inputs[1];
  GemmLayout layout{.tiling = {},
                    .taps = {weights.shape[2], weights.shape[3]},
                    .dilations = geometry.dilations,
                    .places = {core.output.shape[2], core.output.shape[3]},
                    .widened = {}};
  View image = core.inputs[0].transposed(channels_last(4));
  if (const int64_t word = word_terms(weights.dtype); image.shape[3] % word != 0 || image.offset % word != 0) {
    if (geometry.dilations != Dims{1, 1}) return std::nullopt;
    const Dims taps = {ceil_div(layout.taps[0], geometry.strides[0]), ceil_div(layout.taps[1], geometry.strides[1])};
    layout.widened = {image.shape[0], layout.places[0] + taps[0] - 1, layout.places[1] + taps[1] - 1,
                      round_up(image.shape[3] * element_count(geometry.strides), word)};
    image = {kScratch, factor_type(core), 0, layout.widened, row_major_strides(layout.widened)};
    image.shape[2] = layout.places[1];
    image.shape[3] *= taps[1];
    layout.taps = {taps[0], 1};
    geometry = {{1, 1}, {1, 1}, {0, 0}, {0, 0}};
  }
  layout.tiling.data = image;
  if (layout.taps == Dims{1, 1} && geometry == ConvGeometry{{1, 1}, geometry.dilations, {0, 0}, {0, 0}} &&
      image.is_dense({0, 1, 2, 3})) {
    layout.tiling.data = as_matrix(image, image.size() / image.shape[3], image.shape[3], image.shape[3]);
    return layout;
  }
  if (!geometry.is_compact(layout.taps)) return std::nullopt;
  for (const int axis : {1, 0}) {
    const int64_t span = (layout.taps[axis] - 1) * geometry.dilations[axis];
    layout.tiling.lowest.push_back(-geometry.pads_begin[axis]);
    layout.tiling.highest.push_back(geometry.pads_end[axis] - span);
    layout.tiling.strides.push_back(geometry.strides[axis]);
  }
  return layout;
}

/// Where in a filter the weight of each term of the sum is; -1 for the terms that only fill a step.
Dims term_offsets(const Step& core, const GemmLayout& layout) {
  const View& weights = core.inputs[1];
  const auto* conv = std::get_if<kernel::Conv>(&core.kernel);
  const int64_t tap_terms = layout.chunks() * layout.step_terms();
  Dims offsets(layout.steps() * layout.step_terms(), -1);
  for (int64_t term = 0; term < std::ssize(offsets); ++term) {
    int64_t channel = term % tap_terms;
    int64_t y = term / tap_terms / layout.taps[1];
    int64_t x = term / tap_terms % layout.taps[1];
    if (channel >= layout.tiling.data.shape.back()) continue;
    if (!layout.widened.empty()) {
      const Dims& strides = conv->geometry.strides;
      const int64_t pixel = channel % layout.widened[3] / weights.shape[1];
      y = y * strides[0] + pixel / strides[1];
      x = channel / layout.widened[3] * strides[1] + pixel % strides[1];
      channel = channel % layout.widened[3] % weights.shape[1];
      if (pixel >= element_count(strides) || y >= weights.shape[2] || x >= weights.shape[3]) continue;
    }
    offsets[term] =
        channel * weights.strides[1] + (conv != nullptr ? y * weights.strides[2] + x * weights.strides[3] : 0);
  }
  return offsets;
}

template <class Code>
void pack_core(const Panel& panel, int64_t which, const Tensor& stored, const GemmLayout& layout, int64_t rows,
               std::byte* first) {
  constexpr int64_t kStepTerms = kStepBytes / sizeof(Code);
  const Step& core = *panel.cores[which];
  const View& weights = core.inputs[1];
  const int64_t stride = weights.strides[std::holds_alternative<kernel::Conv>(core.kernel) ? 0 : 2];
  const Dims offsets = term_offsets(core, layout);
  const Dims numbers = panel.filter_numbers();
  const Code* source = stored.elements<const Code>().data() + weights.offset;
  const int64_t steps = layout.steps();
#pragma omp parallel for schedule(static)
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t column = 0; column < std::ssize(numbers); ++column) {
      const int64_t place = panel.place_of(column, which);
      // The tensor cores deal two columns of each eight to a thread. This makes those of four eights neighbours.
      const int64_t row = (place & ~int64_t{30}) | (place & 6) << 2 | (place & 24) >> 2;
      Code* terms = reinterpret_cast<Code*>(first) + (step * rows + row) * kStepTerms;
      for (int64_t term = 0; term < kStepTerms; ++term) {
        const int64_t offset = offsets[step * kStepTerms + term];
        if (offset >= 0) terms[term ^ (row % 8 * kStepTerms / 8)] = source[numbers[column] * stride + offset];
      }
    }
  }
}

Panel panel_of(std::vector<const Step*> cores, Body body) {
  const int64_t rows = body.split.outer;
  const View stored = body.stores.back().view.factored({rows, body.split.inner}).value()[1];
  View filters = stored;
  filters.strides = row_major_strides(stored.shape);
  Dims sizes = stored.shape;
  Dims order = stored.axis_order();
  for (int64_t& axis : order) ++axis;
  sizes.insert(sizes.begin(), rows);
  order.insert(order.begin(), 0);
  std::optional<Body> reordered = with_views(body, [&](const View& view) { return view.rearranged(sizes, order); });
  if (!reordered || !reordered->is_addressable()) return {std::move(cores), std::move(body), filters};
  return {std::move(cores), std::move(*reordered), filters.transposed(stored.axis_order())};
}

}  // namespace

DType factor_type(const Step& core) { return core.inputs[core.inputs[1].dtype == DType::kI8 ? 0 : 1].dtype; }

std::optional<GemmLayout> GemmLayout::of(const Operation& operation, const CodegenOptions& options) {
  constexpr int kAmpere = 80;
  constexpr int64_t kMostRows = int64_t{1} << 30;
  const Step& core = *operation.parts[0].core;
  if (options.gpu.architecture < kAmpere || options.numerics.exact || operation.parts[0].body.split.outer > kMostRows)
    return std::nullopt;
  for (const Part& part : operation.parts) {
    const View& weights = part.core->inputs[1];
    if (!options.is_constant(weights) || std::ranges::min(weights.strides) < 0) return std::nullopt;
  }
  const auto* conv = std::get_if<kernel::Conv>(&core.kernel);
  if (conv == nullptr) return matrix_layout(core.inputs[0]);
  if (conv->transposed || conv->geometry.groups > 1 || conv->geometry.strides.size() != 2) return std::nullopt;
  return image_layout(core, conv->geometry);
}

KernelLaunch widening_kernel(const Step& core, const GemmLayout& layout, const CodegenOptions& options,
                             Specialization level) {
  const View& image = core.inputs[0];
  const ConvGeometry& geometry = std::get<kernel::Conv>(core.kernel).geometry;
  const View copy{kScratch, factor_type(core), 0, layout.widened, row_major_strides(layout.widened)};
  SourceWriter out(options, level, {image, copy});
  out.open_kernel_for_each(copy.size() / 8);
  out.line("constexpr int kChannels = {}, kHigh = {}, kWide = {}, kWords = {};", image.shape[1], geometry.strides[0],
           geometry.strides[1], copy.shape[3] / 8);
  out.line("const Index pixel = i / kWords, line = {};", out.quotient("pixel", copy.shape[2]));
  out.line("const Index batch = {};", out.quotient("line", copy.shape[1]));
  for (const auto& [name, value] : {std::pair("height", image.shape[2]),
                                    {"width", image.shape[3]},
                                    {"lines", copy.shape[1]},
                                    {"pixels", copy.shape[2]},
                                    {"top", geometry.pads_begin[0]},
                                    {"left", geometry.pads_begin[1]},
                                    {"per_image", image.strides[0]},
                                    {"per_channel", image.strides[1]},
                                    {"per_y", image.strides[2]},
                                    {"per_x", image.strides[3]}}) {
    out.line("const Index {} = {};", name, out.index(value));
  }
  out.line("const auto* image = {};\nfloat values[8];\nEACH(e, 8) {{", out.pointer(image));
  out.line("const unsigned term = i % kWords * 8 + e, within = term / kChannels;");
  out.line(
      "const Index y = (line - batch * lines) * kHigh + within / kWide - top, x = (pixel - line * pixels) * kWide + "
      "within % kWide - left;");
  out.line("const bool inside = within < kHigh * kWide && y < height && x < width;");
  out.line(
      "const float value = float(image[Offset(inside ? batch * per_image + term % kChannels * per_channel + y * per_y "
      "+ x * per_x : 0)]);");
  out.line("values[e] = inside ? value : 0;\n}}\nPack<{}, 8>::store({} + i * 8, values);", type_name(copy.dtype),
           out.pointer(copy));
  return out.finish();
}

Dims Panel::filter_numbers() const {
  Dims numbers(filters.size());
  for (int64_t column = 0; column < std::ssize(numbers); ++column) {
    const Dims index = unravel(column, filters.shape);
    numbers[column] = std::inner_product(index.begin(), index.end(), filters.strides.begin(), int64_t{0});
  }
  return numbers;
}

std::vector<Panel> panels_of(const Operation& operation) {
  const std::vector<Part>& parts = operation.parts;
  if (operation.kind == Operation::Kind::kGated) {
    Body second = body_with_bias(parts[1]);
    std::ranges::find(second.exprs, Expression::Kind::kAccumulator, &Expression::kind)->args[0] = 1;
    Body both = joined(body_with_bias(parts[0]), second).value();
    both.stores.erase(both.stores.begin());
    return {panel_of({&*parts[0].core, &*parts[1].core}, std::move(both))};
  }
  std::vector<Panel> panels;
  panels.reserve(parts.size());
  for (const Part& part : parts) panels.push_back(panel_of({&*part.core}, body_with_bias(part)));
  return panels;
}

Dims first_filters(const std::vector<Panel>& panels) {
  Dims starts = {0};
  for (const Panel& panel : panels) starts.push_back(starts.back() + round_up(panel.columns(), kFilterRun));
  return starts;
}

int64_t packed_bytes(const std::vector<Panel>& panels, int64_t steps) {
  return (steps * first_filters(panels).back() + kSpareFilters) * kStepBytes;
}

WeightPacking packed_weights(const std::vector<Panel>& panels, const GemmLayout& layout,
                             const CodegenOptions& options) {
  WeightPacking packing{{}, "tiles", {}};
  for (const Panel& panel : panels) {
    const View filters = panel.filters.coalesced();
    packing.recipe += fmt::format(";{}{}", to_string(filters.shape), to_string(filters.strides));
    for (const Step* core : panel.cores) {
      const View& weights = core->inputs[1];
      packing.sources.push_back(options.schedule.buffers[weights.buffer].constant);
      packing.recipe += fmt::format(" {}{}{}", weights.offset, to_string(weights.shape), to_string(weights.strides));
      if (!layout.widened.empty()) packing.recipe += to_string(std::get<kernel::Conv>(core->kernel).geometry.strides);
    }
  }
  packing.make = [panels, layout, sources = packing.sources] {
    const Dims starts = first_filters(panels);
    Tensor packed = Tensor::zeros(DType::kU8, {packed_bytes(panels, layout.steps())});
    const size_t size = size_of(sources[0].dtype());
    const auto pack = size == 4 ? pack_core<uint32_t> : size == 2 ? pack_core<uint16_t> : pack_core<uint8_t>;
    auto source = sources.begin();
    for (size_t index = 0; index < panels.size(); ++index) {
      for (int64_t which = 0; which < std::ssize(panels[index].cores); ++which)
        pack(panels[index], which, *source++, layout, starts.back(), packed.bytes() + starts[index] * kStepBytes);
    }
    return packed;
  };
  return packing;
}

}  // namespace halfwise::cuda
