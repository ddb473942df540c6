#include "schedule/horizontal_fusion.h"

#include <algorithm>
#include <utility>

namespace halfwise {
namespace {

constexpr size_t kMostSiblings = 3;
// These bound the text and the arguments of a kernel.
constexpr size_t kMostBatched = 12;
constexpr size_t kMostBatchedViews = 64;

/// What one kernel assumes of all its weights.
std::tuple<int, int64_t, bool, int> coding_of(const Step& gemm, const Schedule& schedule) {
  const BlockCodes* codes = schedule.buffers[gemm.inputs[1].buffer].codes.get();
  if (codes == nullptr) return {};
  return {codes->bits, codes->block, codes->has_zeros(), codes->common_zero};
}

bool meets_data_alike(const Step& left, const Step& right, const Schedule& schedule) {
  const View& data = left.inputs[0];
  if (left.kernel.index() != right.kernel.index() || data.shape != right.inputs[0].shape ||
      !same_elements(data, right.inputs[0]) || left.inputs[1].dtype != right.inputs[1].dtype ||
      coding_of(left, schedule) != coding_of(right, schedule)) {
    return false;
  }
  const auto* conv = std::get_if<kernel::Conv>(&left.kernel);
  const Dims& filters = left.inputs[1].shape;
  return conv == nullptr ||
         (*conv == std::get<kernel::Conv>(right.kernel) && !conv->transposed && conv->geometry.groups == 1 &&
          std::equal(filters.begin() + 1, filters.end(), right.inputs[1].shape.begin() + 1));
}

/// One half of the columns of a GEMM that has one store. That goes to `result` instead.
std::optional<Part> half_of(const Part& part, int64_t half, const View& result) {
  const int64_t rows = part.body.split.outer;
  const int64_t columns = part.body.split.inner / 2;
  std::optional<Body> body = with_views(part.body, [&](const View& view) -> std::optional<View> {
    std::optional<std::vector<View>> runs = view.factored({rows, 2, columns});
    if (!runs) return std::nullopt;
    (*runs)[0].offset += half * (*runs)[1].strides[0];
    return chained({(*runs)[0], (*runs)[2]});
  });
  if (!body) return std::nullopt;
  body->split.inner = columns;
  body->stores[0].view = result;

  Step core = *part.core;
  const bool is_conv = std::holds_alternative<kernel::Conv>(core.kernel);
  for (size_t input = 1; input < core.inputs.size(); ++input) {
    core.inputs[input].offset += half * columns * core.inputs[input].strides[is_conv ? 0 : 2];
    core.inputs[input].shape[is_conv ? 0 : 2] = columns;
  }
  const int64_t rank = rank_of(core.output.shape);
  core.output.shape[is_conv ? 1 : 2] = columns;
  core.output.strides = dense_strides(core.output.shape, is_conv ? channels_last(rank) : sequence(0, rank));
  return Part{std::move(core), std::move(*body)};
}

/// The two halves of `gemm`, with `gate` in the second's body, if that reads the result only as those halves.
std::optional<std::vector<Part>> gated_halves(const Part& gemm, Body gate, const Schedule& schedule) {
  constexpr int64_t kAligned = 8;
  const View& whole = gemm.body.stores[0].view;
  const int64_t rows = gemm.body.split.outer;
  const int64_t columns = gemm.body.split.inner / 2;
  if (gemm.body.split.inner % (2 * kAligned) != 0 || whole.offset != 0 || whole.coalesced().strides != Dims{1})
    return std::nullopt;
  // The second half stays in registers. It takes a buffer's number only until the bodies are joined.
  const std::array halves = {View{whole.buffer, whole.dtype, 0, {rows * columns}, {1}},
                             View{static_cast<int>(schedule.buffers.size()), whole.dtype, 0, {rows * columns}, {1}}};
  for (Expression& expr : gate.exprs) {
    if (expr.lookup) return std::nullopt;
    if (expr.kind != Expression::Kind::kLoad || expr.view.buffer != whole.buffer) continue;
    const int64_t half = expr.view.offset == 0 ? 0 : 1;
    if (!same_elements(expr.view, {whole.buffer, whole.dtype, half * columns, {rows, columns}, {2 * columns, 1}}))
      return std::nullopt;
    expr.view = halves[half];
  }
  std::optional<Part> first = half_of(gemm, 0, halves[0]);
  std::optional<Part> second = half_of(gemm, 1, halves[1]);
  std::optional<Body> body = first && second ? joined(second->body, gate) : std::nullopt;
  if (!body) return std::nullopt;
  body->stores.erase(body->stores.begin());
  second->body = std::move(*body);
  return std::vector{std::move(*first), std::move(*second)};
}

/// The parts of a gated operation that does `gemm` and then `reader`.
std::optional<std::vector<Part>> gated_parts(const Operation& gemm, const Operation& reader, const Schedule& schedule) {
  const Part& first = gemm.parts[0];
  const Part& second = reader.parts[0];
  const auto* conv = std::get_if<kernel::Conv>(&first.core->kernel);
  if (first.body.stores.size() != 1 || (conv != nullptr && (conv->transposed || conv->geometry.groups > 1)))
    return std::nullopt;
  std::optional<std::vector<Part>> parts;
  if (reader.is_elementwise()) {
    parts = gated_halves(first, second.body, schedule);
  } else if (has_constant_weights(reader, schedule) && meets_data_alike(*first.core, *second.core, schedule) &&
             first.body.split == second.body.split) {
    parts = {first, second};
  }
  const std::optional<Body> both = parts ? joined((*parts)[0].body, (*parts)[1].body) : std::nullopt;
  return both && both->is_small() ? parts : std::nullopt;
}

}  // namespace

bool has_constant_weights(const Operation& operation, const Schedule& schedule) {
  if (operation.kind != Operation::Kind::kPlain || operation.parts.empty() || !operation.parts[0].is_matmul_or_conv())
    return false;
  return schedule.buffers[operation.parts[0].core->inputs[1].buffer].is_constant();
}

void fuse_gates(std::vector<Operation>& operations, const Schedule& schedule) {
  const BufferUses uses(operations, schedule);
  for (Operation& reader : operations) {
    for (const View& read : reader.reads()) {
      const int writer = uses.private_writer(read.buffer);
      if (writer < 0 || !has_constant_weights(operations[writer], schedule)) continue;
      std::optional<std::vector<Part>> parts = gated_parts(operations[writer], reader, schedule);
      if (!parts) continue;
      reader.kind = Operation::Kind::kGated;
      reader.parts = std::move(*parts);
      reader.take_origins(std::exchange(operations[writer], {}));
      break;
    }
  }
}

void merge_siblings(std::vector<Operation>& operations, const Schedule& schedule) {
  const BufferUses uses(operations, schedule);
  for (int index = 0; index < std::ssize(operations); ++index) {
    Operation& guest = operations[index];
    if (!has_constant_weights(guest, schedule)) continue;
    int ready = -1;  // a writer that has moved did so to an earlier place, so this is late enough
    for (const View& read : guest.reads()) {
      if (!uses.writers[read.buffer].empty()) ready = std::max(ready, uses.writers[read.buffer].back());
    }
    for (const int earlier : uses.readers[guest.parts[0].core->inputs[0].buffer]) {
      if (earlier <= ready || earlier >= index) continue;
      Operation& host = operations[earlier];
      if (!has_constant_weights(host, schedule) || host.parts.size() >= kMostSiblings ||
          !meets_data_alike(*host.parts[0].core, *guest.parts[0].core, schedule)) {
        continue;
      }
      host.parts.push_back(std::move(guest.parts[0]));
      host.take_origins(guest);
      guest = {};
      break;
    }
  }
}

std::vector<Operation> batch_elementwise(std::vector<Operation> operations, const Schedule& schedule) {
  std::vector<Operation> batches;
  size_t run = 0;                                            // where the elementwise operations at the end start
  std::vector<size_t> complete(schedule.buffers.size(), 0);  // by buffer: the place after its last writer
  for (Operation& operation : operations) {
    const bool elementwise = operation.is_elementwise();
    const std::vector<View> writes = operation.writes();
    size_t place = elementwise ? run : batches.size();
    for (const View& read : operation.reads()) place = std::max(place, complete[read.buffer]);
    const auto views = [](const Operation& of) { return of.reads().size() + of.writes().size(); };
    while (place < batches.size() && (batches[place].parts.size() == kMostBatched ||
                                      views(batches[place]) + views(operation) > kMostBatchedViews)) {
      ++place;
    }
    if (place == batches.size()) {
      batches.push_back(std::move(operation));
    } else {
      batches[place].parts.push_back(std::move(operation.parts[0]));
      batches[place].take_origins(operation);
    }
    for (const View& write : writes) complete[write.buffer] = std::max(complete[write.buffer], place + 1);
    if (!elementwise) run = batches.size();
  }
  return batches;
}

}  // namespace halfwise
