#pragma once

#include <map>

#include "backend/cuda/source_writer.h"

namespace halfwise::cuda {

/// Writes the statements of a Body for a thread that has `width` neighbouring indices. Its first is (o, l, n), in the
/// body's outer, length and inner. The neighbours run along l if the body reduces its innermost axis, otherwise along
/// n.
///
/// In the text, e counts the neighbours, tK is the value of expression K at one of them, and rK[] that of an expression
/// per row.
class BodyWriter {
 public:
  /// With `flat`, the body's whole index space is n.
  BodyWriter(SourceWriter& out, const Body& body, int width, bool flat = false);

  /// How many of the body's loads and stores move the neighbours one by one.
  [[nodiscard]] int scattered_accesses() const;
  /// The registers that hold what a thread loads.
  [[nodiscard]] int loaded_registers() const;
  [[nodiscard]] int row_width() const { return along_ == kInner ? width_ : 1; }

  /// The type that holds what a load gets, and can be indexed by e.
  [[nodiscard]] std::string holder(int expr) const;
  void load(int expr, const std::string& into);
  void define_literals();
  /// The text for an expression at e. A load is taken from `holder`, and an accumulator from acc[].
  [[nodiscard]] std::string text_of(int expr, const std::string& holder) const;
  [[nodiscard]] std::string name_of(int expr) const;
  /// The expression that has the value to store. The store itself rounds, so that may be the one before a cast.
  [[nodiscard]] int stored_expr(const Store& store) const;
  /// Stores the array `values`.
  void store(const Store& store, const std::string& values);

  /// Defines a struct `name` with a type Loaded, and with load(w, loaded, o, n) and finish(w, loaded, accumulator, o,
  /// n, live). A body without stores leaves its last expression in acc[]. `members` are added to the struct.
  /// A further argument of load, what another o has loaded at the same n, saves loading and converting a bias again.
  /// With two accumulators, acc[] has the neighbours of one and then those of the other, and n counts both.
  void define_struct(std::string_view name, const std::string& members = "");

 private:
  enum Axis : uint8_t { kOuter, kLength, kInner };
  enum class Mode : uint8_t { kOne, kPacked, kEach };

  [[nodiscard]] int width_of(bool per_row) const { return per_row ? row_width() : width_; }
  [[nodiscard]] std::vector<View> runs_of(const View& view, bool per_row) const;
  [[nodiscard]] Mode mode_of(const View& view, bool per_row) const;
  [[nodiscard]] Mode mode_of(const Expression& load) const;
  [[nodiscard]] bool is_per_column(const Expression& load) const;
  /// The text for a sum in a 16-bit node together with the step before it, where that takes fewer instructions.
  [[nodiscard]] std::string shortened_sum(const Expression& sum) const;
  std::string address(const View& view, bool per_row, Mode mode);
  std::string address(const Expression& load);

  SourceWriter& out_;
  const Body& body_;
  int width_;
  bool flat_;
  Axis along_;
  std::map<const View*, std::string> addresses_;
};

/// The part's body, with a convolution's bias added in it.
Body body_with_bias(const Part& part);

}  // namespace halfwise::cuda
