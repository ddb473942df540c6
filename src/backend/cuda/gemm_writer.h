#pragma once

#include "backend/cuda/gemm_layout.h"
#include "backend/cuda/source_writer.h"

namespace halfwise::cuda {

/// Writes what the kernels for tiles of a GEMM share: the epilogues, the weights and the sliding window.
class GemmWriter {
 public:
  GemmWriter(const Operation& operation, const CodegenOptions& options, GemmLayout layout)
      : operation_(operation), options_(options), layout_(std::move(layout)), panels_(panels_of(operation)) {}

  [[nodiscard]] const Operation& operation() const { return operation_; }
  [[nodiscard]] const GpuTraits& gpu() const { return options_.gpu; }
  [[nodiscard]] const GemmLayout& layout() const { return layout_; }
  [[nodiscard]] const std::vector<Panel>& panels() const { return panels_; }
  [[nodiscard]] const BlockCodes* codes() const { return options_.codes_of(*operation_.parts[0].core); }
  [[nodiscard]] DType type() const { return factor_type(*operation_.parts[0].core); }
  /// Whether each product takes three of TF32; see kernels/tf32.cuh.
  [[nodiscard]] bool splits_factors() const { return type() == DType::kF32 && !options_.numerics.tf32; }
  [[nodiscard]] int64_t rows() const { return operation_.parts[0].body.split.outer; }
  /// How many tiles of `columns` lie side by side, over all panels.
  [[nodiscard]] int64_t tile_columns(int columns) const;

  /// Defines Ampere's multiply, Sum, kColumns, kTerms, with_part, a struct for each panel's epilogue, and the problem's
  /// fields of Words. The epilogue may fill `spare_registers` with what it loads ahead.
  [[nodiscard]] SourceWriter start(Specialization level, int columns, int spare_registers) const;
  /// `GEMM`, after whatever prepares its data or its weights.
  [[nodiscard]] LaunchSequence finish(Specialization level, KernelLaunch gemm) const;

 private:
  void write_window(SourceWriter& out) const;

  const Operation& operation_;
  const CodegenOptions& options_;
  GemmLayout layout_;
  std::vector<Panel> panels_;
};

/// Defines normalize(w), with which a block computes the operation's prologue. Returns where in shared memory the
/// result is.
View define_prologue(SourceWriter& out, const Operation& operation, int64_t first_byte);

/// Defines the fields for a kernel that finds its own way in the data. A matrix is an image of one line.
void describe_image(SourceWriter& out, View image);

}  // namespace halfwise::cuda
