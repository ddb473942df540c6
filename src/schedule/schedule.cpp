#include "schedule/schedule.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "program/quantized_matmul_conv.h"
#include "schedule/elementwise_fusion.h"

namespace halfwise {
namespace {

/// The body of a Map, and the views that it loads, for a box of its result.
struct FusedChain {
  Dims start;
  Dims shape;
  std::vector<Expression> exprs = {};
  std::vector<View> loads = {};
  size_t leader = 0;  // the load whose layout the result takes, if there is such a load
  /// An axis and a size at which the box has to be cut, since a concatenation passes to its next operand there.
  std::optional<std::pair<int64_t, int64_t>> cut = {};

  /// The order of axes to compute in.
  [[nodiscard]] Dims natural_order() const {
    return leader < loads.size() ? loads[leader].axis_order() : sequence(0, rank_of(shape));
  }
};

View box_of(View view, const Dims& start, const Dims& shape) {
  view.offset = std::inner_product(start.begin(), start.end(), view.strides.begin(), view.offset);
  view.shape = shape;
  return view;
}

/// For each sort, how many of its first positions are read.
Dims find_kept_positions(const Program& program) {
  Dims kept(program.size(), 0);
  const auto read = [&](ValueId id, const Instruction* reader) {
    const auto* sort = program[id].as<prim::Sort>();
    if (sort == nullptr) return;
    const auto* slice = reader != nullptr ? reader->as<prim::Slice>() : nullptr;
    const bool heads = slice != nullptr && slice->steps[sort->axis] == 1;
    kept[id] = std::max(kept[id],
                        heads ? slice->starts[sort->axis] + reader->shape[sort->axis] : program[id].shape[sort->axis]);
  };
  for (const Instruction& instruction : program.instructions) {
    for (const ValueId arg : instruction.args) read(arg, &instruction);
  }
  for (const ValueId output : program.outputs) read(output, nullptr);
  return kept;
}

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
        kernels_(assign_kernels(program, target)),
        kept_(find_kept_positions(program)),
        views_(program.size()) {}

  Schedule run() {
    for (current_ = 0; current_ < program_.size(); ++current_) {
      if (kernels_[current_] == current_) views_[current_] = place(program_[current_]);
    }
    for (const ValueId output : program_.outputs) {
      current_ = output;
      const View view = dense(shaped(output), sequence(0, rank_of(program_[output].shape)));
      schedule_.outputs.push_back({view, program_[output].dtype, static_cast<int>(schedule_.outputs.size())});
    }
    schedule_.origins = program_.origins;
    return std::move(schedule_);
  }

 private:
  View place(const Instruction& instruction) {
    if (const auto* constant = instruction.as<prim::Constant>()) return place_constant(constant->tensor);
    if (const auto* coded = instruction.as<prim::CodedWeights>()) {
      View view = allocate(instruction.dtype, instruction.shape, {0, 1});
      schedule_.buffers.back().codes = coded->codes;
      return view;
    }
    if (const auto* input = instruction.as<prim::Input>()) {
      const View view = allocate(instruction.dtype, instruction.shape, sequence(0, rank_of(instruction.shape)));
      return schedule_.inputs.emplace_back(Endpoint{view, instruction.dtype, input->index}).view;
    }
    const ValueId first = instruction.args[0];
    if (instruction.as<prim::Reshape>() != nullptr)
      return target_.reads_through ? views_[first] : reshaped(views_[first], instruction.shape);
    if (const std::optional<View> picked = picked_from(views_[first], instruction)) return *picked;
    if (instruction.is_view()) return apply_view(instruction, shaped(first));
    if (instruction.is_matmul_or_conv()) return place_gemm(instruction, instruction.dtype);
    if (program_[first].is_matmul_or_conv() && kernels_[first] == current_)
      return place_gemm(program_[first], instruction.dtype);
    if (const auto* reduce = instruction.as<prim::Reduce>()) return place_reduce(instruction, *reduce);
    if (const auto* host = instruction.as<prim::Host>()) return place_host(instruction, *host);
    const bool maps = instruction.as<prim::Elementwise>() != nullptr || instruction.as<prim::Concat>() != nullptr;
    return maps ? place_maps(instruction) : place_axis_kernel(instruction);
  }

  /// A slice that takes all or one of each axis needs no copy, under whichever shape its operand is `listed`.
  [[nodiscard]] std::optional<View> picked_from(const View& listed, const Instruction& instruction) const {
    const auto* slice = instruction.as<prim::Slice>();
    const Dims& whole = program_[instruction.args[0]].shape;
    if (slice == nullptr || listed.shape == whole) return std::nullopt;
    std::optional<std::vector<View>> runs = listed.factored(whole);
    for (size_t axis = 0; runs && axis < whole.size(); ++axis) {
      if (instruction.shape[axis] == whole[axis] && slice->steps[axis] == 1) continue;
      if (instruction.shape[axis] > 1) return std::nullopt;
      View& run = (*runs)[axis];
      const Dims index = unravel(slice->starts[axis], run.shape);
      (*runs)[0].offset += std::inner_product(index.begin(), index.end(), run.strides.begin(), int64_t{0});
      run.shape = run.strides = {};
    }
    return runs ? std::optional(chained(*runs)) : std::nullopt;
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

  /// The chain for a box of `root`, down to the values that are stored.
  FusedChain chain_for(ValueId root, const Dims& start, const Dims& shape) {
    FusedChain chain{start, shape};
    Places places;
    add_expr(root, start, chain, places);
    return chain;
  }

  /// Where each operand of a concatenation ends. A measurement has one operand for each tensor of the model.
  const Dims& operand_ends(ValueId concat, int64_t axis) {
    Dims& ends = operand_ends_[concat];
    for (size_t index = ends.size(); index < program_[concat].args.size(); ++index)
      ends.push_back((index > 0 ? ends.back() : 0) + program_[program_[concat].args[index]].shape[axis]);
    return ends;
  }

  using Places = std::map<std::pair<ValueId, Dims>, int>;  // of expressions, by value and by where its box starts

  int add_expr(ValueId id, Dims start, FusedChain& chain, Places& places) {
    if (chain.cut) return 0;
    if (const auto found = places.find({id, start}); found != places.end()) return found->second;
    const Instruction& instruction = program_[id];
    if (const auto* concat = instruction.as<prim::Concat>(); concat != nullptr && kernels_[id] == current_) {
      const int64_t axis = concat->axis;
      const Dims& ends = operand_ends(id, axis);
      const auto end = std::ranges::upper_bound(ends, start[axis]);
      const ValueId arg = instruction.args[end - ends.begin()];
      const int64_t left = *end - start[axis];
      if (left < chain.shape[axis]) chain.cut = {axis, left};
      start[axis] = program_[arg].shape[axis] - left;
      return add_expr(arg, start, chain, places);
    }
    if (const auto* slice = instruction.as<prim::Slice>(); slice != nullptr && kernels_[id] == current_) {
      std::ranges::transform(start, slice->starts, start.begin(), std::plus{});
      return add_expr(instruction.args[0], start, chain, places);
    }
    Expression expr{.dtype = instruction.dtype, .origin = instruction.origin};
    if (kernels_[id] == current_) {
      expr.kind = Expression::Kind::kApply;
      expr.op = instruction.as<prim::Elementwise>()->op;
      for (size_t i = 0; i < instruction.args.size(); ++i)
        expr.args[i] = add_expr(instruction.args[i], start, chain, places);
    } else if (const Buffer& buffer = schedule_.buffers[views_[id].buffer];
               buffer.is_constant() && buffer.elements == 1) {
      expr.kind = Expression::Kind::kLiteral;
      expr.literal = buffer.constant.converted(compute_type(instruction.dtype));
    } else {
      expr.args[0] = static_cast<int>(chain.loads.size());
      chain.loads.push_back(chain.shape == instruction.shape ? views_[id] : box_of(shaped(id), start, chain.shape));
    }
    chain.exprs.push_back(std::move(expr));
    return places[{id, start}] = static_cast<int>(chain.exprs.size()) - 1;
  }

  /// Gives the chain and its loads one shape. With `may_split`, axes are split where that saves a copy.
  void conform(FusedChain& chain, bool may_split) {
    std::vector<Dims> shapes = {chain.shape};
    std::vector<int> claims;  // to lead. The least wins
    for (const View& load : chain.loads) {
      const bool fits = load.reshaped(chain.shape).has_value();
      if (!fits) shapes.push_back(load.coalesced().shape);
      claims.push_back(load.is_broadcast() ? 2 : fits ? 0 : 1);
    }
    if (may_split && shapes.size() > 1) chain.shape = common_factors(shapes).value_or(chain.shape);
    for (View& load : chain.loads) load = reshaped(load, chain.shape);
    chain.leader = std::ranges::min_element(claims) - claims.begin();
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

  static FusedChain chain_reading(const View& view) {
    return {Dims(view.shape.size(), 0), view.shape, {Expression{.dtype = view.dtype}}, {view}};
  }

  View copy(const View& view, const Dims& order) {
    View result = allocate(view.dtype, view.shape, order);
    add_map(chain_reading(view), result);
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

  /// The value's view under its own shape.
  const View& shaped(ValueId id) {
    if (views_[id].shape != program_[id].shape) views_[id] = reshaped(views_[id], program_[id].shape);
    return views_[id];
  }

  View place_reduce(const Instruction& instruction, const prim::Reduce& reduce) {
    const Dims& whole = program_[instruction.args[0]].shape;
    FusedChain chain = chain_for(instruction.args[0], Dims(whole.size(), 0), whole);
    conform(chain, true);
    Dims axes = reduce.axes;
    if (chain.shape != whole) {
      axes = sequence(0, rank_of(chain.shape));
      std::erase_if(axes, [&](int64_t factor) {
        return std::ranges::none_of(reduce.axes, [&](int64_t axis) {
          const int64_t end = element_count(chain.shape, 0, factor + 1);
          return element_count(whole, 0, axis) < end && end <= element_count(whole, 0, axis + 1);
        });
      });
    }
    if (const Dims outer = axes_to_reduce_first(chain, axes); !outer.empty())
      chain = chain_reading(add_reduction(std::move(chain), reduce.op, outer, instruction.dtype));
    return add_reduction(std::move(chain), reduce.op, axes, instruction.dtype);
  }

  /// A row may lie in memory as many short runs, as a group of channels does in a channels-last image. Reducing across
  /// the runs first reads memory in its own order.
  [[nodiscard]] Dims axes_to_reduce_first(const FusedChain& chain, Dims axes) const {
    constexpr int64_t kLongRun = 256;
    constexpr int64_t kManyRuns = 32;
    int64_t run = 1;
    for (Dims order = chain.natural_order(); !order.empty(); order.pop_back()) {
      if (std::erase(axes, order.back()) == 0 && chain.shape[order.back()] > 1) break;
      run *= chain.shape[order.back()];
    }
    const bool pays = run > 1 && run < kLongRun && element_count(permuted(chain.shape, axes)) >= kManyRuns;
    return target_.reads_through && pays ? axes : Dims();
  }

  View add_reduction(FusedChain chain, Scalar op, const Dims& axes, DType dtype) {
    Dims shape = chain.shape;
    const auto is_kept = [&](int64_t axis) { return !std::ranges::binary_search(axes, axis); };
    // Kept axes that are innermost in memory stay innermost, and all other kept axes go outside the reduced ones.
    Dims order = chain.natural_order();
    const auto inner = std::find_if_not(order.rbegin(), order.rend(), [&](int64_t axis) {
                         return is_kept(axis) || shape[axis] == 1;
                       }).base();
    const auto reduced = std::stable_partition(order.begin(), inner, is_kept);
    const Dims sizes = permuted(shape, order);
    const AxisSplit split{element_count(sizes, 0, reduced - order.begin()),
                          element_count(sizes, reduced - order.begin(), inner - order.begin()),
                          element_count(sizes, inner - order.begin(), rank_of(sizes))};
    for (const int64_t axis : axes) shape[axis] = 1;
    View output = allocate(dtype, shape, order);
    iterate_in(order, chain, nullptr);
    add_step(kernel::Map{std::move(chain.exprs), op, split}, std::move(chain.loads), output);
    return output;
  }

  /// One Map for each box of the result in which no concatenation passes from one operand to the next.
  View place_maps(const Instruction& instruction) {
    std::vector<FusedChain> pieces;
    std::vector<std::pair<Dims, Dims>> boxes = {{Dims(instruction.shape.size(), 0), instruction.shape}};
    while (!boxes.empty()) {
      auto [start, shape] = std::move(boxes.back());
      boxes.pop_back();
      FusedChain chain = chain_for(current_, start, shape);
      if (!chain.cut) {
        pieces.push_back(std::move(chain));
        continue;
      }
      const auto [axis, size] = *chain.cut;
      start[axis] += size;
      shape[axis] -= size;
      chain.shape[axis] = size;
      boxes.insert(boxes.end(), {{start, shape}, {chain.start, chain.shape}});
    }
    const bool whole = pieces.size() == 1;
    for (FusedChain& piece : pieces) conform(piece, whole);
    const auto leader = std::ranges::max_element(
        pieces, {}, [](const FusedChain& piece) { return piece.loads.empty() ? 0 : element_count(piece.shape); });
    View output = allocate(instruction.dtype, whole ? leader->shape : instruction.shape, leader->natural_order());
    for (FusedChain& piece : pieces) {
      View box = whole ? output : box_of(output, piece.start, piece.shape);
      add_map(std::move(piece), std::move(box));
    }
    return output;
  }

  View place_host(const Instruction& instruction, const prim::Host& host) {
    std::vector<View> inputs;
    for (const ValueId arg : instruction.args)
      inputs.push_back(dense(shaped(arg), sequence(0, rank_of(program_[arg].shape))));
    View output = allocate(instruction.dtype, instruction.shape, sequence(0, rank_of(instruction.shape)));
    add_step(kernel::Host{host.function}, std::move(inputs), output);
    return output;
  }

  View place_axis_kernel(const Instruction& instruction) {
    const View& data = shaped(instruction.args[0]);
    const auto* scatter = instruction.as<prim::Scatter>();
    const Dims order = shaped(instruction.args[scatter != nullptr && data.is_broadcast() ? 2 : 0]).axis_order();
    const auto operand = [&](size_t index) {
      return dense(shaped(instruction.args[index]), index == 1 ? Dims{0} : order);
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
      add_step(kernel::Sort{split(sort.axis), sort.descending, kept_[current_]}, {operand(0)}, output);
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

  /// A GEMM's data. Codes have no library to fall back on, so it is then put in the one layout that our kernels read.
  View data_of(const Instruction& gemm) {
    const View& data = shaped(gemm.args[0]);
    if (size_of(data.dtype) > 1 && !schedule_.buffers[views_[gemm.args[1]].buffer].codes) return data;
    const int64_t rank = rank_of(data.shape);
    const Dims order = gemm.as<prim::MatMul>() != nullptr ? sequence(0, rank) : channels_last(rank);
    return data.offset % kCodeWord == 0 ? dense(data, order) : copy(data, order);
  }

  View place_gemm(const Instruction& gemm, DType dtype) {
    const View data = data_of(gemm);
    const View& weights = shaped(gemm.args[1]);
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
    if (gemm.args.size() > 2) inputs.push_back(dense(shaped(gemm.args[2]), {0}));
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
  Dims kept_;
  std::vector<View> views_;  // each lists its value's elements in row-major order, but perhaps under another shape
  std::map<ValueId, Dims> operand_ends_;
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
