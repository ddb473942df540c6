#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "program/program.h"

namespace halfwise {

class Builder;

/// A value of a program under construction. A default one stands for an omitted optional input.
class Value {
 public:
  Value() = default;
  Value(Builder* builder, ValueId id) : builder_(builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] ValueId id() const { return id_; }
  [[nodiscard]] const Instruction& instruction() const;
  [[nodiscard]] DType dtype() const { return instruction().dtype; }
  [[nodiscard]] const Dims& shape() const { return instruction().shape; }
  [[nodiscard]] int64_t rank() const { return rank_of(shape()); }
  [[nodiscard]] int64_t size() const { return element_count(shape()); }
  /// The size of an axis; a negative one counts from the end. Throws InputError if there is no such axis.
  [[nodiscard]] int64_t size(int64_t axis) const;

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = -1;
};

/// `axis` as an index below `rank`; a negative one counts from the end. Throws InputError if it is out of range.
int64_t normalize_axis(int64_t axis, int64_t rank);

/// Runs a program once.
using Evaluator = std::function<std::vector<Tensor>(const Program&, std::span<const Tensor>)>;

/// The program of one path through a model. Its last outputs are guards: values that came from the data and decided
/// a shape or a branch. The program is right for any inputs on which they equal `guards`.
struct Trace {
  Program program;
  std::vector<Tensor> guards;
  size_t assumptions = 0;  // the last guards, which were not computed while lowering, and so may fail at once
  std::vector<std::string> deciders;  // the nodes that needed them, which the host so takes part in
};

/// Records instructions, for given inputs. It can compute any value so far, when a shape or a branch depends on it.
class Builder {
 public:
  /// `host` computes what follows from constants and shapes alone, and `device` what depends on `inputs`.
  Builder(std::span<const Tensor> inputs, Evaluator host, Evaluator device);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  [[nodiscard]] const std::vector<Value>& inputs() const { return inputs_; }
  /// One more input, fed after the others.
  Value add_input(const Tensor& example);
  Value constant(Tensor tensor);
  Value emit(Primitive primitive, const std::vector<Value>& args, DType dtype, Dims shape);
  /// Likewise, but the CPU computes it, whatever the back end is. The operands and the result are FP32.
  Value emit_on_host(Primitive primitive, const std::vector<Value>& args, Dims shape);

  /// Where the arithmetic that is built rounds. See StyleScope.
  [[nodiscard]] const KernelStyle& style() const { return style_; }
  /// Whether the value is one of the style's parameters, or a view of one.
  [[nodiscard]] bool is_parameter(Value value) const;
  /// Says that the back end's products can have an FP16 accumulator, and take 16-bit weights beside FP32 data.
  /// Otherwise both are spelled out.
  void allow_flexible_matmuls(bool allowed) { flexible_matmuls_ = allowed; }
  [[nodiscard]] bool has_flexible_matmuls() const { return flexible_matmuls_; }
  /// Names the 8-bit types that the back end multiplies as they are. That skips the rounding of the dequantized values.
  void allow_quantized_operands(std::vector<DType> types) { byte_types_ = std::move(types); }
  [[nodiscard]] bool has_quantized_matmuls(DType type) const { return std::ranges::count(byte_types_, type) > 0; }

  /// Says that the back end multiplies FP16 data by prim::CodedWeights.
  void allow_block_codes(bool allowed) { block_codes_ = allowed; }
  [[nodiscard]] bool has_block_codes() const { return block_codes_; }
  /// Notes that `weights` are `codes`, expanded. `depth_axis` is 1, or else they are transposed.
  void note_codes(Value weights, BlockCodes codes, int64_t depth_axis);
  /// What may take the place of `weights`, [depth, filters] in FP16, in a MatMul. Nothing unless they were so noted.
  Value coded(Value weights);

  /// Says that `finish` is to fold as a fused kernel computes: it rounds what it keeps, and no node's result before
  /// that.
  void skip_static_roundings(bool skips) { skips_roundings_ = skips; }

  /// Says that what `packed` marks is to be computed on each run. Otherwise it is folded, as all that is static is.
  void keep_weights_packed(bool keeps) { keeps_packed_ = keeps; }
  /// Marks a large static value, and all that follows from it, as not worth the memory of a copy for each program.
  Value packed(Value value);

  /// Names the node that the next instructions come from.
  void set_origin(std::string label);

  [[nodiscard]] const Instruction& operator[](ValueId id) const { return instructions_[id]; }
  [[nodiscard]] ValueId size() const { return static_cast<ValueId>(instructions_.size()); }
  /// Whether the value is the same for all inputs of these shapes.
  [[nodiscard]] bool is_static(Value value) const { return static_[value.id()]; }

  /// The multiply-adds of the instructions from `begin` up to, not including, `end`.
  [[nodiscard]] int64_t multiply_adds(ValueId begin, ValueId end) const;

  /// From now on the inputs have only their shapes, and `known` throws InputError for a value that depends on them.
  void forbid_guards() { has_data_ = false; }
  /// The value's elements. Unless it is static, they become a guard.
  Tensor known(Value value);

  /// Likewise, but they become no guard. What is learnt from them must be checked with `assume`.
  Tensor example(Value value);
  /// Makes it a guard that `value` is `expected`.
  void assume(Value value, Tensor expected);

  /// Says that all further instructions only measure those so far; see measurement_order.h.
  void end_model() { model_end_ = size(); }

  /// Computes what is static, and drops what `outputs` and the guards do not need.
  Trace finish(const std::vector<Value>& outputs);

 private:
  friend class StyleScope;

  /// The instructions that `roots` need. Those in `given` become constants.
  [[nodiscard]] Program extract(const std::vector<ValueId>& roots,
                                const std::unordered_map<ValueId, Tensor>& given) const;
  void fold(const std::vector<ValueId>& values, bool skips_roundings = false);

  std::deque<Instruction> instructions_;  // a deque, so that references to shapes stay valid
  std::vector<bool> static_;
  std::vector<bool> packed_;
  std::vector<std::string> origins_ = {"the program"};
  std::vector<Value> inputs_;
  std::vector<Tensor> examples_;
  std::vector<ValueId> guards_;
  std::vector<std::pair<ValueId, Tensor>> assumptions_;
  std::vector<std::string> deciders_;
  std::unordered_map<ValueId, Tensor> computed_;  // values that depend on the data
  Evaluator host_;
  Evaluator device_;
  std::vector<DType> byte_types_;
  std::unordered_map<ValueId, std::pair<prim::CodedWeights, int64_t>> noted_codes_;  // with the depth's axis
  KernelStyle style_;
  std::vector<Value> parameters_;
  ValueId model_end_ = std::numeric_limits<ValueId>::max();
  bool flexible_matmuls_ = false;
  bool block_codes_ = false;
  bool skips_roundings_ = false;
  bool keeps_packed_ = false;
  bool has_data_ = true;
};

/// Gives a builder a style for as long as it lives.
class StyleScope {
 public:
  StyleScope(Builder& builder, KernelStyle style, std::vector<Value> parameters = {})
      : builder_(builder),
        outer_(std::exchange(builder.style_, style)),
        outer_parameters_(std::exchange(builder.parameters_, std::move(parameters))) {}
  StyleScope(const StyleScope&) = delete;
  StyleScope& operator=(const StyleScope&) = delete;
  ~StyleScope() {
    builder_.style_ = outer_;
    builder_.parameters_ = std::move(outer_parameters_);
  }

 private:
  Builder& builder_;
  KernelStyle outer_;
  std::vector<Value> outer_parameters_;
};

/// See HostFunction. There must be at least one operand.
Value on_host(std::function<Tensor(std::span<const Tensor>)> function, const std::vector<Value>& args, DType dtype,
              Dims shape);

inline const Instruction& Value::instruction() const { return (*builder_)[id_]; }

}  // namespace halfwise
