#include "backend/cuda/gemm_writer.h"

#include <algorithm>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/scalar_source.h"

namespace halfwise::cuda {

int64_t GemmWriter::tile_columns(int columns) const {
  int64_t count = 0;
  for (const Part& part : operation_.parts) count += ceil_div(part.body.split.inner, columns);
  return count;
}

SourceWriter GemmWriter::start(Specialization level, int columns, int spare_registers) const {
  std::vector<Body> bodies;
  std::vector<View> views = {layout_.tiling.data};
  for (const Part& part : operation_.parts) {
    for (const View& view : bodies.emplace_back(body_with_bias(part)).views()) views.push_back(view);
  }
  // Unrolled over a whole tile, an epilogue for any layout would take a minute to compile.
  SourceWriter out(options_, std::min(level, Specialization::kAnySize), views);
  out.line("typedef {} Sum;\nconstexpr int kColumns = {}, kTerms = {};", sum_type(type()), columns,
           layout_.step_terms());
  for (size_t index = 0; index < bodies.size(); ++index) {
    BodyWriter writer(out, bodies[index], 8);
    const int registers = std::max(writer.loaded_registers(), 1);
    writer.define_struct(
        fmt::format("Body{}", index),
        fmt::format(
            "static constexpr int kAhead = {}, kMore = {};\nstatic FN int columns(const Words& w) {{ return {}; }}",
            std::max(spare_registers / registers, 1), 1 + 8 / registers, out.word(bodies[index].split.inner)));
  }
  const Dims starts = first_filters(operation_);
  out.line("template <class Work> FN void with_part(const Words& w, int tile, Work work) {{");
  for (size_t index = 0; index < bodies.size(); ++index) {
    const bool last = index + 1 == bodies.size();
    const std::string count = last ? "" : out.word(ceil_div(bodies[index].split.inner, columns));
    if (!last) out.line("if (tile < int({}))", count);
    out.line("return work(Body{}(), tile * kColumns, int({}));", index, out.word(starts[index]));
    if (!last) out.line("tile -= int({});", count);
  }
  out.line("}}");
  out.field("tile_columns", tile_columns(columns));
  out.divisor_field("tile_row", tile_columns(columns));
  out.field("step_bytes", starts.back() * 128, "i64");
  out.field("weights", out.pointer(packed_weights(operation_, layout_, options_), "char"), "const char*");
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
  out.divisor_field("line_of", places[1]);
  out.divisor_field("image_of", places[0]);
}

LaunchSequence GemmWriter::finish(Specialization level, KernelLaunch gemm) const {
  if (layout_.widened.empty()) return {{std::move(gemm)}};
  return {{widening_kernel(*operation_.parts[0].core, layout_, options_, level), std::move(gemm)},
          static_cast<size_t>(2 * element_count(layout_.widened))};
}

}  // namespace halfwise::cuda
