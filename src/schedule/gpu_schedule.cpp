#include "schedule/gpu_schedule.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/lists.h"
#include "schedule/arena_planner.h"
#include "schedule/attention_fusion.h"
#include "schedule/common_subexpressions.h"

namespace halfwise {
namespace {

// These bound a kernel's registers and arguments.
constexpr size_t kMostExpressions = 120;
constexpr size_t kMostViews = 12;
constexpr size_t kMostSiblings = 3;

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

    std::vector<int> hosts = alone.parts[0].core ? std::vector<int>() : sources;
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
      if (!reduces) forms.push_back(body_of(reordered(step, input.axis_order())));
      ++absorbed[input.buffer];
    }
    for (const Body& guest : forms) {
      std::optional<Body> body = joined(part.body, guest);
      if (!body || (part.body.reduces() && is_long(part.body) && guest.size() != part.body.rows())) continue;
      std::erase_if(body->stores, [&](const Store& store) {
        const auto reads = absorbed.find(store.view.buffer);
        return reads != absorbed.end() && reads->second == readers_left_[reads->first];
      });
      if (body->exprs.size() > kMostExpressions || body->views().size() > kMostViews) continue;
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

bool has_narrow_constant_weights(const Operation& operation, const Schedule& schedule) {
  if (operation.kind != Operation::Kind::kPlain || operation.parts.empty() || !operation.parts[0].is_matmul_or_conv())
    return false;
  const View& weights = operation.parts[0].core->inputs[1];
  return size_of(weights.dtype) <= 2 && schedule.buffers[weights.buffer].is_constant();
}

bool meets_data_alike(const Step& left, const Step& right) {
  const View& data = left.inputs[0];
  if (left.kernel.index() != right.kernel.index() || data.shape != right.inputs[0].shape ||
      !same_elements(data, right.inputs[0]) || left.inputs[1].dtype != right.inputs[1].dtype) {
    return false;
  }
  const auto* conv = std::get_if<kernel::Conv>(&left.kernel);
  const Dims& filters = left.inputs[1].shape;
  return conv == nullptr || (*conv == std::get<kernel::Conv>(right.kernel) && !conv->transposed &&
                             std::equal(filters.begin() + 1, filters.end(), right.inputs[1].shape.begin() + 1));
}

/// Makes one operation of the GEMMs that read the same data, such as Q, K and V.
void merge_siblings(std::vector<Operation>& operations, const Schedule& schedule) {
  const BufferUses uses(operations, schedule);
  for (int index = 0; index < std::ssize(operations); ++index) {
    Operation& guest = operations[index];
    if (!has_narrow_constant_weights(guest, schedule)) continue;
    int ready = -1;  // a writer that has moved did so to an earlier place, so this is late enough
    for (const View& read : guest.reads()) {
      if (!uses.writers[read.buffer].empty()) ready = std::max(ready, uses.writers[read.buffer].back());
    }
    for (const int earlier : uses.readers[guest.parts[0].core->inputs[0].buffer]) {
      if (earlier <= ready || earlier >= index) continue;
      Operation& host = operations[earlier];
      if (!has_narrow_constant_weights(host, schedule) || host.parts.size() >= kMostSiblings ||
          !meets_data_alike(*host.parts[0].core, *guest.parts[0].core)) {
        continue;
      }
      host.parts.push_back(std::move(guest.parts[0]));
      host.take_origins(guest);
      guest = {};
      break;
    }
  }
}

/// Drops the copy that only puts a narrow image, such as a network's input, into a convolution's layout and type.
void read_loose_images(std::vector<Operation>& operations, const Schedule& schedule) {
  const BufferUses uses(operations, schedule);
  for (Operation& operation : operations) {
    if (!has_narrow_constant_weights(operation, schedule)) continue;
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

}  // namespace

GpuSchedule schedule_for_gpu(const Program& program, GpuFusion fusion) {
  Schedule schedule = make_schedule(fusion.exact ? program : without_common_subexpressions(program),
                                    {.stores_halves = true, .weights_channels_last = true});
  std::vector<Operation> operations;
  std::ranges::transform(schedule.steps, std::back_inserter(operations), operation_of);
  if (!fusion.exact) {
    operations = Chains(schedule, std::move(operations)).take();
    if (fusion.ampere_or_later) {
      fuse_attention(operations, schedule);
      read_loose_images(operations, schedule);
    }
    merge_siblings(operations, schedule);
    std::erase_if(operations, [](const Operation& operation) { return operation.parts.empty(); });
    for (Operation& operation : operations) {
      for (Part& part : operation.parts) skip_inner_roundings(part.body);
    }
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
