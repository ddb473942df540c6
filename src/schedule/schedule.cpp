#include "schedule/schedule.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "program/quantized_matmul_conv.h"
#include "schedule/elementwise_fusion.h"

namespace halfwise {
namespace {

/// The body of a Map, and the views that it loads.
struct FusedChain {
  std::vector<Expression> exprs;
  std::vector<View> loads;

  /// The order of axes to compute in: that of the first operand that has one of its own.
  [[nodiscard]] Dims natural_order(int64_t rank) const {
    const auto leader = std::ranges::find_if(loads, [](const View& view) { return !view.is_broadcast(); });
    return leader == loads.end() ? sequence(0, rank) : leader->axis_order();
  }
};

AxisSplit split_at(const Dims& shape, const Dims& order, int64_t axis) {
  const Dims stored = permuted(shape, order);
  const int64_t place = inverse_permutation(order)[axis];
  return {element_count(stored, 0, place), stored[place], element_count(stored, place + 1, rank_of(stored))};
}

/// Walks the program once. As in NumPy, a result takes the layout of its operands, so the channels-last layout
/// that convolutions write spreads through the network without a pass of its own.
class Scheduler {
 public:
  Scheduler(const Program& program, const KernelTarget& target)
      : program_(program),
        target_(target),
        kernels_(assign_kernels(program, target.stores_halves)),
        views_(program.size()) {}

  Schedule run() {
    for (current_ = 0; current_ < program_.size(); ++current_) {
      if (kernels_[current_] == current_) views_[current_] = place(program_[current_]);
    }
    for (const ValueId output : program_.outputs) {
      current_ = output;
      const View view = dense(views_[output], sequence(0, rank_of(program_[output].shape)));
      schedule_.outputs.push_back({view, program_[output].dtype, static_cast<int>(schedule_.outputs.size())});
    }
    schedule_.origins = program_.origins;
    return std::move(schedule_);
  }

 private:
  View place(const Instruction& instruction) {
    if (const auto* constant = instruction.as<prim::Constant>()) return place_constant(constant->tensor);
    if (const auto* input = instruction.as<prim::Input>()) {
      const View view = allocate(instruction.dtype, instruction.shape, sequence(0, rank_of(instruction.shape)));
      return schedule_.inputs.emplace_back(Endpoint{view, instruction.dtype, input->index}).view;
    }
    const ValueId first = instruction.args[0];
    if (instruction.as<prim::Reshape>() != nullptr) return reshaped(views_[first], instruction.shape);
    if (instruction.is_view()) return apply_view(instruction, views_[first]);
    if (instruction.is_matmul_or_conv()) return place_gemm(instruction, instruction.dtype);
    if (program_[first].is_matmul_or_conv() && kernels_[first] == current_)
      return place_gemm(program_[first], instruction.dtype);
    if (const auto* reduce = instruction.as<prim::Reduce>()) return place_reduce(instruction, *reduce);
    if (instruction.as<prim::Concat>() != nullptr) return place_concat(instruction);
    if (const auto* host = instruction.as<prim::Host>()) return place_host(instruction, *host);
    if (instruction.as<prim::Elementwise>() == nullptr) return place_axis_kernel(instruction);
    FusedChain chain = chain_for(current_);
    View output = allocate(instruction.dtype, instruction.shape, chain.natural_order(rank_of(instruction.shape)));
    add_map(std::move(chain), output);
    return output;
  }

  View allocate(DType dtype, const Dims& shape, const Dims& order) {
    const DType stored = target_.stores_halves ? dtype : widened(dtype);
    schedule_.buffers.push_back({stored, element_count(shape)});
    return {static_cast<int>(schedule_.buffers.size()) - 1, stored, 0, shape, dense_strides(shape, order)};
  }

  View place_constant(const Tensor& tensor) {
    View view = allocate(tensor.dtype(), tensor.shape(), sequence(0, rank_of(tensor.shape())));
    schedule_.buffers.back().constant = tensor;
    return view;
  }

  void add_step(Kernel kernel, std::vector<View> inputs, View output) {
    schedule_.steps.push_back({std::move(kernel), std::move(inputs), std::move(output), program_[current_].origin});
  }

  /// The chain for `root`, down to the values that are stored.
  FusedChain chain_for(ValueId root) {
    FusedChain chain;
    std::unordered_map<ValueId, int> places;
    add_expr(root, chain, places);
    return chain;
  }

  int add_expr(ValueId id, FusedChain& chain, std::unordered_map<ValueId, int>& places) {
    if (const auto found = places.find(id); found != places.end()) return found->second;
    const Instruction& instruction = program_[id];
    Expression expr{.dtype = instruction.dtype, .origin = instruction.origin};
    if (kernels_[id] == current_) {
      expr.kind = Expression::Kind::kApply;
      expr.op = instruction.as<prim::Elementwise>()->op;
      for (size_t i = 0; i < instruction.args.size(); ++i) expr.args[i] = add_expr(instruction.args[i], chain, places);
    } else if (const Buffer& buffer = schedule_.buffers[views_[id].buffer];
               buffer.is_constant() && buffer.elements == 1) {
      expr.kind = Expression::Kind::kLiteral;
      expr.literal = buffer.constant.converted(compute_type(instruction.dtype));
    } else {
      expr.args[0] = static_cast<int>(chain.loads.size());
      chain.loads.push_back(views_[id]);
    }
    chain.exprs.push_back(std::move(expr));
    return places[id] = static_cast<int>(chain.exprs.size()) - 1;
  }

  /// Puts the loads, and `output` if there is one, in `order`, with as few axes as can be.
  static void iterate_in(const Dims& order, FusedChain& chain, View* output) {
    std::vector<View*> views;
    for (View& load : chain.loads) views.push_back(&load);
    if (output != nullptr) views.push_back(output);
    for (View* view : views) *view = view->transposed(order);
    coalesce(views);
  }

  void add_map(FusedChain chain, View output) {
    iterate_in(output.axis_order(), chain, &output);
    add_step(kernel::Map{std::move(chain.exprs)}, std::move(chain.loads), std::move(output));
  }

  View copy(const View& view, const Dims& order) {
    View result = allocate(view.dtype, view.shape, order);
    add_map({{Expression{.dtype = view.dtype}}, {view}}, result);
    return result;
  }

  View dense(View view, const Dims& order) {
    if (view.size() > 0 && !view.is_dense(order)) {
      const Buffer& buffer = schedule_.buffers[view.buffer];
      const Dims own = view.axis_order();
      if (!buffer.is_constant() || buffer.elements != view.size() || !view.is_dense(own)) return copy(view, order);
      // A whole weight is put in order once, here, and not on each run.
      const Tensor stored = buffer.constant.reshaped(permuted(view.shape, own));
      return place_constant(stored.transposed(permuted(inverse_permutation(own), order)))
          .transposed(inverse_permutation(order));
    }
    view.strides = dense_strides(view.shape, order);
    return view;
  }

  View reshaped(const View& view, const Dims& shape) {
    if (const std::optional<View> same = view.reshaped(shape)) return *same;
    return copy(view, view.order_for_reshape(shape)).reshaped(shape).value();
  }

  View place_reduce(const Instruction& instruction, const prim::Reduce& reduce) {
    FusedChain chain = chain_for(instruction.args[0]);
    const Dims& shape = program_[instruction.args[0]].shape;
    const auto is_kept = [&](int64_t axis) { return !std::ranges::binary_search(reduce.axes, axis); };
    // Kept axes that are innermost in memory stay innermost, and all other kept axes go outside the reduced ones.
    Dims order = chain.natural_order(rank_of(shape));
    const auto inner = std::find_if_not(order.rbegin(), order.rend(), [&](int64_t axis) {
                         return is_kept(axis) || shape[axis] == 1;
                       }).base();
    const auto reduced = std::stable_partition(order.begin(), inner, is_kept);
    const Dims sizes = permuted(shape, order);
    const AxisSplit split{element_count(sizes, 0, reduced - order.begin()),
                          element_count(sizes, reduced - order.begin(), inner - order.begin()),
                          element_count(sizes, inner - order.begin(), rank_of(sizes))};
    View output = allocate(instruction.dtype, instruction.shape, order);
    iterate_in(order, chain, nullptr);
    add_step(kernel::Map{std::move(chain.exprs), reduce.op, split}, std::move(chain.loads), output);
    return output;
  }

  /// One operand of a concatenation, and where it starts in the result.
  struct Piece {
    FusedChain chain;
    Dims start;
    Dims shape;
  };

  /// The pieces of the concatenation `id`, down through those that are fused into it.
  void collect_pieces(ValueId id, Dims start, std::vector<Piece>& pieces) {
    const int64_t axis = program_[id].as<prim::Concat>()->axis;
    for (const ValueId arg : program_[id].args) {
      if (kernels_[arg] == current_ && program_[arg].as<prim::Concat>() != nullptr) {
        collect_pieces(arg, start, pieces);
      } else {
        pieces.push_back({chain_for(arg), start, program_[arg].shape});
      }
      start[axis] += program_[arg].shape[axis];
    }
  }

  View place_concat(const Instruction& instruction) {
    const int64_t rank = rank_of(instruction.shape);
    std::vector<Piece> pieces;
    collect_pieces(current_, Dims(rank, 0), pieces);
    const auto leader = std::ranges::max_element(
        pieces, {}, [](const Piece& piece) { return piece.chain.loads.empty() ? 0 : element_count(piece.shape); });
    View output = allocate(instruction.dtype, instruction.shape, leader->chain.natural_order(rank));
    for (Piece& piece : pieces) {
      View region = output;
      region.shape = piece.shape;
      region.offset = std::inner_product(piece.start.begin(), piece.start.end(), output.strides.begin(), int64_t{0});
      add_map(std::move(piece.chain), region);
    }
    return output;
  }

  View place_host(const Instruction& instruction, const prim::Host& host) {
    std::vector<View> inputs;
    for (const ValueId arg : instruction.args)
      inputs.push_back(dense(views_[arg], sequence(0, rank_of(views_[arg].shape))));
    View output = allocate(instruction.dtype, instruction.shape, sequence(0, rank_of(instruction.shape)));
    add_step(kernel::Host{host.function}, std::move(inputs), output);
    return output;
  }

  View place_axis_kernel(const Instruction& instruction) {
    const View& data = views_[instruction.args[0]];
    const auto* scatter = instruction.as<prim::Scatter>();
    const Dims order = views_[instruction.args[scatter != nullptr && data.is_broadcast() ? 2 : 0]].axis_order();
    const auto operand = [&](size_t index) {
      return dense(views_[instruction.args[index]], index == 1 ? Dims{0} : order);
    };
    const auto split = [&](int64_t axis) { return split_at(data.shape, order, axis); };
    if (scatter != nullptr) {
      View output = copy(data, order);
      add_step(kernel::Scatter{split(scatter->axis), scatter->op}, {operand(1), operand(2)}, output);
      return output;
    }
    View output = allocate(instruction.dtype, instruction.shape, order);
    if (const auto* gather = instruction.as<prim::Gather>()) {
      add_step(kernel::Gather{split(gather->axis)}, {operand(0), operand(1)}, output);
    } else if (const auto* scan = instruction.as<prim::Scan>()) {
      add_step(kernel::Scan{split(scan->axis), scan->op, instruction.dtype}, {operand(0)}, output);
    } else {
      const auto& sort = std::get<prim::Sort>(instruction.primitive);
      add_step(kernel::Sort{split(sort.axis), sort.descending}, {operand(0)}, output);
    }
    return output;
  }

  /// `view` as [batch, rows, columns] in a layout that BLAS can describe.
  View matrices(const View& view, int64_t batch, int64_t columns) {
    const int64_t rows = view.size() / batch / columns;
    View result = reshaped(view, {batch, rows, columns});
    Dims& strides = result.strides;
    if (rows == 1) strides[1] = strides[2] == 1 || columns == 1 ? columns : 1;
    if (columns == 1) strides[2] = 1;
    const bool by_rows = strides[2] == 1 && strides[1] >= columns;
    const bool by_columns = strides[1] == 1 && strides[2] >= rows && strides[2] > 1;
    return (by_rows || by_columns) && strides[0] >= 0 ? result : dense(result, {0, 1, 2});
  }

  /// A GEMM's data. Codes have no library to fall back on, so they are put in the one layout that our kernels read.
  View data_of(const Instruction& gemm) {
    const View& data = views_[gemm.args[0]];
    if (size_of(data.dtype) > 1) return data;
    const int64_t rank = rank_of(data.shape);
    const Dims order = gemm.as<prim::MatMul>() != nullptr ? sequence(0, rank) : channels_last(rank);
    return data.offset % kCodeWord == 0 ? dense(data, order) : copy(data, order);
  }

  View place_gemm(const Instruction& gemm, DType dtype) {
    const View data = data_of(gemm);
    const View& weights = views_[gemm.args[1]];
    const int64_t rank = rank_of(gemm.shape);
    if (const auto* matmul = gemm.as<prim::MatMul>()) {
      const int64_t batch = element_count(weights.shape, 0, rank_of(weights.shape) - 2);
      View output = allocate(dtype, gemm.shape, sequence(0, rank));
      add_step(kernel::MatMul{matmul->sum_block},
               {matrices(data, batch, data.shape.back()), matrices(weights, batch, weights.shape.back())},
               matrices(output, batch, output.shape.back()));
      return output;
    }
    std::vector<View> inputs = {
        dense(data, channels_last(rank)),
        dense(weights, target_.weights_channels_last ? channels_last(rank) : sequence(0, rank))};
    if (gemm.args.size() > 2) inputs.push_back(dense(views_[gemm.args[2]], {0}));
    const auto* forward = gemm.as<prim::Conv>();
    const ConvGeometry& geometry = forward != nullptr ? forward->geometry : gemm.as<prim::ConvTranspose>()->geometry;
    View output = allocate(dtype, gemm.shape, channels_last(rank));
    add_step(kernel::Conv{geometry, forward == nullptr, forward != nullptr ? forward->sum_block : 0}, std::move(inputs),
             output);
    return output;
  }

  const Program& program_;
  KernelTarget target_;
  std::vector<ValueId> kernels_;
  std::vector<View> views_;
  ValueId current_ = 0;
  Schedule schedule_;
};

}  // namespace

void run_on_host(const Step& step, std::span<const std::byte* const> inputs, std::byte* output) {
  std::vector<Tensor> tensors;
  for (const View& view : step.inputs) {
    const std::shared_ptr<std::byte> borrowed(const_cast<std::byte*>(inputs[tensors.size()]), [](std::byte*) {});
    tensors.emplace_back(view.dtype, view.shape, borrowed);
  }
  const Tensor result = (*std::get<kernel::Host>(step.kernel).function)(tensors);
  convert_elements(result.bytes(), result.dtype(), output, step.output.dtype, step.output.size());
}

int64_t multiply_adds(const Step& step) {
  if (std::holds_alternative<kernel::MatMul>(step.kernel)) return step.output.size() * step.inputs[0].shape.back();
  const auto* conv = std::get_if<kernel::Conv>(&step.kernel);
  if (conv == nullptr) return 0;
  return (conv->transposed ? step.inputs[0] : step.output).size() * (step.inputs[1].size() / step.inputs[1].shape[0]);
}

Schedule make_schedule(const Program& program, const KernelTarget& target) { return Scheduler(program, target).run(); }

}  // namespace halfwise
