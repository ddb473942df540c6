#include "backend/cuda/gemm_writer.h"

#include <algorithm>

#include "backend/cuda/block_codes_layout.h"
#include "backend/cuda/body_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/scalar_source.h"

namespace halfwise::cuda {

int64_t GemmWriter::tile_columns(int columns) const {
  int64_t count = 0;
  for (const Panel& panel : panels_) count += ceil_div(panel.columns(), columns);
  return count;
}

SourceWriter GemmWriter::start(Specialization level, int columns, int spare_registers) const {
  std::vector<View> views = {layout_.tiling.data};
  if (operation_.prologue) std::ranges::move(operation_.prologue->views(), std::back_inserter(views));
  for (const Panel& panel : panels_) std::ranges::move(panel.body.views(), std::back_inserter(views));
  // Unrolled over a whole tile, an epilogue for any layout would take a minute to compile.
  SourceWriter out(options_, std::min(level, Specialization::kAnySize), views);
  out.line("{}\ntypedef {} Sum;\nconstexpr int kColumns = {}, kTerms = {};", mma_function(type()),
           sum_type(type(), options_.numerics), columns, layout_.step_terms());
  for (size_t index = 0; index < panels_.size(); ++index) {
    BodyWriter writer(out, panels_[index].body, panels_[index].width());
    const int registers = std::max(writer.loaded_registers(), 1);
    writer.define_struct(
        fmt::format("Body{}", index),
        fmt::format(
            "static constexpr int kAhead = {}, kMore = {};\nstatic FN int columns(const Words& w) {{ return {}; }}",
            std::max(spare_registers / registers, 1), 1 + 8 / registers, out.word(panels_[index].columns())));
  }
  const Dims starts = first_filters(panels_);
  out.line("template <class Work> FN void with_part(const Words& w, int tile, Work work) {{");
  for (size_t index = 0; index < panels_.size(); ++index) {
    const bool last = index + 1 == panels_.size();
    const std::string count = last ? "" : out.word(ceil_div(panels_[index].columns(), columns));
    if (!last) out.line("if (tile < int({}))", count);
    out.line("return work(Body{}(), tile * kColumns, int({}));", index, out.word(starts[index]));
    if (!last) out.line("tile -= int({});", count);
  }
  out.line("}}");
  out.field("tile_columns", tile_columns(columns));
  out.divisor_field("tile_row", tile_columns(columns));
  out.field("step_bytes", starts.back() * 128, "i64");
  out.field("weights",
            codes() != nullptr ? "(char*)" + out.pointer(View{kScratch, DType::kU8, 0, {}, {}})
                               : out.pointer(packed_weights(panels_, layout_, options_), "char"),
            "const char*");
  write_window(out);
  return out;
}

void GemmWriter::write_window(SourceWriter& out) const {
  const TmaTiling& tiling = layout_.tiling;
  const bool slides = layout_.slides();
  const Dims places = slides ? layout_.places : Dims{1, rows()};
  for (const auto& [name, value] :
       std::initializer_list<std::pair<const char*, int64_t>>{{"rows", rows()},
                                                              {"steps", layout_.steps()},
                                                              {"chunks", layout_.chunks()},
                                                              {"taps_x", layout_.taps[1]},
                                                              {"height", places[0]},
                                                              {"width", places[1]},
                                                              {"dilation_y", layout_.dilations[0]},
                                                              {"dilation_x", layout_.dilations[1]},
                                                              {"stride_x", slides ? tiling.strides[0] : 1},
                                                              {"stride_y", slides ? tiling.strides[1] : 1},
                                                              {"pad_x", slides ? -tiling.lowest[0] : 0},
                                                              {"pad_y", slides ? -tiling.lowest[1] : 0}}) {
    out.field(name, value);
  }
  out.divisor_field("tap_of", layout_.chunks());
  out.divisor_field("tap_row", layout_.taps[1]);
  out.divisor_field("line_of", places[1]);
  out.divisor_field("image_of", places[0]);
}

LaunchSequence GemmWriter::finish(Specialization level, KernelLaunch gemm) const {
  if (codes() != nullptr) {
    LaunchSequence launches = expanding_kernel(panels_, options_);
    gemm.overlaps = false;
    launches.list.emplace_back(std::move(gemm));
    return launches;
  }
  if (layout_.widened.empty()) return {{std::move(gemm)}};
  return {{widening_kernel(*operation_.parts[0].core, layout_, options_, level), std::move(gemm)},
          size_of(type()) * element_count(layout_.widened)};
}

View define_prologue(SourceWriter& out, const Operation& operation, int64_t first_byte) {
  Body prologue = operation.prologue.value();
  View& result = prologue.stores[0].view;
  result.buffer = kShared;
  result.offset = first_byte / static_cast<int64_t>(size_of(result.dtype));
  define_reduce_function(out, "normalize", prologue);
  return result;
}

void describe_image(SourceWriter& out, View image) {
  image.strides.insert(image.strides.begin(), 4 - image.shape.size(), 0);
  image.shape.insert(image.shape.begin(), 4 - image.shape.size(), 1);
  out.field("data", out.pointer(image), fmt::format("const {}*", type_name(image.dtype)));
  out.field("image_height", image.shape[1], "unsigned");
  out.field("image_width", image.shape[2], "unsigned");
  out.field("channels", image.shape[3]);
  out.field("per_image", image.strides[0], "Offset");
  out.field("per_y", image.strides[1], "Offset");
  out.field("per_x", image.strides[2], "Offset");
}

}  // namespace halfwise::cuda
