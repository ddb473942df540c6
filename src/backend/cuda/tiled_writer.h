#pragma once

#include "backend/cuda/source_writer.h"
#include "backend/cuda/tiled_layout.h"

namespace halfwise::cuda {

/// Writes what the two kernels for tiles of a product share: the epilogues, the weights and the sliding window.
class TiledWriter {
 public:
  TiledWriter(const Operation& operation, const Setting& setting, TiledLayout layout)
      : operation_(operation), setting_(setting), layout_(std::move(layout)) {}

  [[nodiscard]] const Operation& operation() const { return operation_; }
  [[nodiscard]] const GpuTraits& gpu() const { return setting_.gpu; }
  [[nodiscard]] const TiledLayout& layout() const { return layout_; }
  [[nodiscard]] DType type() const { return operation_.parts[0].core->inputs[1].dtype; }
  [[nodiscard]] int64_t rows() const { return operation_.parts[0].body.split.outer; }
  /// How many tiles of `columns` lie side by side, over all parts.
  [[nodiscard]] int64_t tile_columns(int columns) const;

  /// Defines Sum, kColumns, kTerms, with_part, a struct for each part's epilogue, and the problem's fields of Words.
  /// The epilogue may fill `spare_registers` with what it loads ahead.
  [[nodiscard]] SourceWriter start(Style style, int columns, int spare_registers) const;
  /// `product`, after whatever prepares its data.
  [[nodiscard]] Calls finish(Style style, KernelCall product) const;

 private:
  void write_window(SourceWriter& out) const;

  const Operation& operation_;
  const Setting& setting_;
  TiledLayout layout_;
};

}  // namespace halfwise::cuda
