#include "schedule/gpu_schedule.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/lists.h"
#include "schedule/arena_planner.h"
#include "schedule/attention_fusion.h"
#include "schedule/common_subexpressions.h"
#include "schedule/horizontal_fusion.h"
#include "schedule/inlining.h"
#include "schedule/space_to_depth.h"
#include "schedule/summed_matmuls.h"

namespace halfwise {
namespace {

/// Whether the reductions are so long and so few that many blocks must share each one. Its result is then known only
/// after the kernel, so nothing that visits the elements again can join it.
bool is_long(const Body& body) {
  const auto [outer, length, inner] = body.split;
  return inner == 1 ? length > 16384 && outer < 256 : length > 1024 && body.rows() < 65536;
}

/// A Map without a reduction may visit its elements in any order.
Step reordered(Step step, const Dims& order) {
  for (View& input : step.inputs) input = input.transposed(order);
  step.output = step.output.transposed(order);
  return step;
}

/// The body of a Map without a reduction, in the orders in which it may find its `input` in the registers of `host`.
std::vector<Body> forms_for(const Step& step, const View& input, const Body& host) {
  std::vector<Body> forms = {body_of(reordered(step, input.axis_order()))};
  const View stored = std::ranges::find(host.stores, input.buffer, [](const Store& store) {
                        return store.view.buffer;
                      })->view.coalesced();
  if (input.is_broadcast()) {
    Dims by_rows = sequence(0, rank_of(input.shape));
    std::ranges::stable_sort(by_rows, std::greater{}, [&](int64_t axis) { return input.strides[axis]; });
    forms.push_back(body_of(reordered(step, by_rows)));
  } else if (const Dims order = stored.axis_order(); !std::ranges::is_sorted(order)) {
    const auto as_stored = [&](const View& view) {
      return view.rearranged(permuted(stored.shape, order), inverse_permutation(order));
    };
    if (std::optional<Body> form = with_views(forms[0], as_stored)) forms.push_back(std::move(*form));
  }
  return forms;
}

/// Takes the steps in order, and merges each Map into an operation that writes one of its inputs.
class Chains {
 public:
  /// `alone` has an operation for each step.
  Chains(const Schedule& schedule, std::vector<Operation> alone)
      : writers_(schedule.buffers.size()), readers_left_(schedule.buffers.size(), 0) {
    for (const Operation& operation : alone) {
      for (const View& input : operation.reads()) ++readers_left_[input.buffer];
    }
    for (const Endpoint& output : schedule.outputs) ++readers_left_[output.view.buffer];
    for (size_t index = 0; index < alone.size(); ++index) add(schedule.steps[index], std::move(alone[index]));
  }

  std::vector<Operation> take() { return std::move(operations_); }

 private:
  void add(const Step& step, Operation alone) {
    std::vector<int> sources;
    for (const View& read : alone.reads())
      sources.insert(sources.end(), writers_[read.buffer].begin(), writers_[read.buffer].end());
    std::ranges::sort(sources, std::greater{});
    sources.erase(std::unique(sources.begin(), sources.end()), sources.end());

    std::vector<int> hosts = std::holds_alternative<kernel::Map>(step.kernel) ? sources : std::vector<int>();
    std::stable_partition(hosts.begin(), hosts.end(),
                          [&](int host) { return operations_[host].parts[0].is_matmul_or_conv(); });
    int place = -1;
    for (const int host : hosts) {
      // The step moves up to the last of its sources, or else a source that nothing has read yet moves down to it.
      if ((host != sources[0] && read_[host]) || !absorb(host, step, alone.parts[0].body)) continue;
      operations_[host].take_origins(alone);
      place = host == sources[0] ? host : move_to_end(host);
      std::erase(sources, host);
      break;
    }
    if (place < 0) place = append(std::move(alone));
    for (const int source : sources) read_[source] = true;
    append_new(writers_[step.output.buffer], place);
  }

  int append(Operation operation) {
    operations_.push_back(std::move(operation));
    read_.push_back(false);
    return static_cast<int>(operations_.size()) - 1;
  }

  int move_to_end(int host) {
    const int place = append(std::exchange(operations_[host], {}));
    for (const View& view : operations_[place].writes()) std::ranges::replace(writers_[view.buffer], host, place);
    return place;
  }

  bool absorb(int host, const Step& step, const Body& own) {
    Part& part = operations_[host].parts[0];
    const bool reduces = std::get<kernel::Map>(step.kernel).reduce.has_value();
    if (part.core && (reduces || !part.is_matmul_or_conv())) return false;
    std::vector<Body> forms = {own};
    std::map<int, int> absorbed;  // the reads of each of the host's buffers
    for (const View& input : step.inputs) {
      const std::vector<int>& writers = writers_[input.buffer];
      if (std::ranges::count(writers, host) == 0) continue;
      if (writers.size() > 1) return false;
      if (!reduces) std::ranges::move(forms_for(step, input, part.body), std::back_inserter(forms));
      ++absorbed[input.buffer];
    }
    for (const Body& guest : forms) {
      std::optional<Body> body = joined(part.body, guest);
      if (!body || (part.body.reduces() && is_long(part.body) && body->revisits())) continue;
      std::erase_if(body->stores, [&](const Store& store) {
        const auto reads = absorbed.find(store.view.buffer);
        return reads != absorbed.end() && reads->second == readers_left_[reads->first];
      });
      if (!body->is_small()) continue;
      for (const auto& [buffer, reads] : absorbed) readers_left_[buffer] -= reads;
      part.body = std::move(*body);
      return true;
    }
    return false;
  }

  std::vector<Operation> operations_;
  std::vector<bool> read_;                 // by operation: whether a later one reads what it writes
  std::vector<std::vector<int>> writers_;  // by buffer
  std::vector<int> readers_left_;          // by buffer: the reads that go through memory
};

/// Drops the copy that only puts a narrow image, such as a network's input, into a convolution's layout and type.
void read_loose_images(std::vector<Operation>& operations, const Schedule& schedule) {
  const BufferUses uses(operations, schedule);
  for (Operation& operation : operations) {
    if (!has_constant_weights(operation, schedule)) continue;
    Step& core = *operation.parts[0].core;
    View& image = core.inputs[0];
    const auto* conv = std::get_if<kernel::Conv>(&core.kernel);
    const int writer = uses.private_writer(image.buffer);
    if (conv == nullptr || conv->transposed || conv->geometry.groups > 1 || conv->geometry.dilations != Dims{1, 1} ||
        image.shape[1] % 8 == 0 || writer < 0 ||
        std::ranges::count(operation.reads(), image.buffer, &View::buffer) > 1) {
      continue;
    }
    const Dims order = channels_last(rank_of(image.shape));
    const std::optional<Copy> copy = as_copy(operations[writer], image.transposed(order));
    const std::optional<View> source =
        copy && copy->scale == 1 ? copy->source.reshaped(permuted(image.shape, order)) : std::nullopt;
    if (!source) continue;
    image = source->transposed(inverse_permutation(order));
    operation.take_origins(operations[writer]);
    operations[writer] = {};
  }
}

/// Makes a norm of a few rows the prologue of the matmuls that alone read it.
void take_prologues(std::vector<Operation>& operations, const Schedule& schedule) {
  constexpr int64_t kMostRows = 4;
  const BufferUses uses(operations, schedule);
  for (Operation& operation : operations) {
    if (!has_constant_weights(operation, schedule) && operation.kind != Operation::Kind::kGated) continue;
    const Step& core = *operation.parts[0].core;
    const View& data = core.inputs[0];
    const int writer = uses.private_writer(data.buffer);
    if (writer < 0 || operations[writer].parts[0].core || !std::holds_alternative<kernel::MatMul>(core.kernel))
      continue;
    const Body& norm = operations[writer].parts[0].body;
    if (norm.split != AxisSplit{data.shape[1], data.shape[2], 1} || !norm.reduces() || norm.rows() > kMostRows ||
        norm.stores.size() > 1 || norm.stores[0].per_row || !same_elements(norm.stores[0].view, data) ||
        data.coalesced().strides != Dims{1} ||
        std::ranges::count(operation.reads(), data.buffer, &View::buffer) > std::ssize(operation.parts)) {
      continue;
    }
    operation.prologue = norm;
    operation.take_origins(std::exchange(operations[writer], {}));
  }
}

Program simplified(const Program& program) {
  return pruned(without_common_subexpressions(with_summed_matmuls_joined(with_space_to_depth_folded(program))));
}

}  // namespace

GpuSchedule schedule_for_gpu(const Program& program, GpuFusion fusion) {
  Schedule schedule =
      make_schedule(fusion.exact ? program : simplified(program),
                    {.stores_halves = true, .weights_channels_last = true, .reads_through = !fusion.exact});
  std::vector<Operation> operations;
  std::ranges::transform(schedule.steps, std::back_inserter(operations), operation_of);
  if (!fusion.exact) {
    operations = Chains(schedule, std::move(operations)).take();
    if (fusion.ampere_or_later) {
      fuse_attention(operations, schedule);
      read_loose_images(operations, schedule);
      fuse_gates(operations, schedule);
    }
    merge_siblings(operations, schedule);
    for (Operation& operation : operations) {
      for (Part& part : operation.parts) skip_inner_roundings(part.body);
    }
    inline_stores(operations, schedule);
    if (fusion.ampere_or_later) take_prologues(operations, schedule);
    std::erase_if(operations, [](const Operation& operation) { return operation.parts.empty(); });
    operations = batch_elementwise(std::move(operations), schedule);
  }
  schedule.steps.clear();
  std::vector<std::vector<int>> touched(operations.size());
  for (size_t index = 0; index < operations.size(); ++index) {
    for (const View& view : operations[index].reads()) touched[index].push_back(view.buffer);
    for (const View& view : operations[index].writes()) touched[index].push_back(view.buffer);
  }
  plan_arena(schedule, touched);
  return {std::move(schedule), std::move(operations)};
}

}  // namespace halfwise
