#include "schedule/merge.h"

#include <algorithm>
#include <map>
#include <utility>

#include "schedule/arena.h"
#include "schedule/attention.h"

namespace halfwise {
namespace {

// These bound a kernel's registers and arguments.
constexpr size_t kMostCells = 120;
constexpr size_t kMostViews = 12;
constexpr size_t kMostSiblings = 3;

/// Whether the folds are so long and so few that many blocks must share each one. Its result is then known only after
/// the kernel, so nothing that visits the elements again can join it.
bool is_long(const Body& body) {
  const auto [outer, length, inner] = body.split;
  return inner == 1 ? length > 16384 && outer < 256 : length > 1024 && body.rows() < 65536;
}

/// A Map without a fold may visit its elements in any order.
Step reordered(Step step, const Dims& order) {
  for (View& input : step.inputs) input = input.transposed(order);
  step.output = step.output.transposed(order);
  return step;
}

/// Takes the steps in order, and merges each Map into an operation that writes one of its inputs.
class Chains {
 public:
  explicit Chains(const Schedule& schedule)
      : writers_(schedule.buffers.size()), readers_left_(schedule.buffers.size(), 0) {
    std::vector<Operation> alone;
    for (const Step& step : schedule.steps) {
      for (const View& input : alone.emplace_back(operation_of(step)).reads()) ++readers_left_[input.buffer];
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
      if ((host != sources[0] && read_[host]) || !absorb(host, step)) continue;
      operations_[host].take_origins(alone);
      place = host == sources[0] ? host : move_to_end(host);
      std::erase(sources, host);
      break;
    }
    if (place < 0) place = append(std::move(alone));
    for (const int source : sources) read_[source] = true;
    if (std::ranges::count(writers_[step.output.buffer], place) == 0) writers_[step.output.buffer].push_back(place);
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

  bool absorb(int host, const Step& step) {
    Part& part = operations_[host].parts[0];
    const bool folds = std::get<kernel::Map>(step.kernel).fold.has_value();
    if (part.core && (folds || !part.is_matmul_or_conv())) return false;
    std::vector<Step> forms = {step};
    std::map<int, int> absorbed;  // the reads of each of the host's buffers
    for (const View& input : step.inputs) {
      const std::vector<int>& writers = writers_[input.buffer];
      if (std::ranges::count(writers, host) == 0) continue;
      if (writers.size() > 1) return false;
      if (!folds) forms.push_back(reordered(step, input.axis_order()));
      ++absorbed[input.buffer];
    }
    for (const Step& form : forms) {
      const Body guest = body_of(form);
      std::optional<Body> body = joined(part.body, guest);
      if (!body || (part.body.folds() && is_long(part.body) && guest.size() != part.body.rows())) continue;
      std::erase_if(body->stores, [&](const Store& store) {
        const auto reads = absorbed.find(store.view.buffer);
        return reads != absorbed.end() && reads->second == readers_left_[reads->first];
      });
      if (body->cells.size() > kMostCells || body->views().size() > kMostViews) continue;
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

/// Makes one operation of the products that read the same data, such as Q, K and V.
void merge_siblings(std::vector<Operation>& operations, const Schedule& schedule) {
  const Traffic traffic(operations, schedule);
  for (int index = 0; index < std::ssize(operations); ++index) {
    Operation& guest = operations[index];
    if (!has_narrow_constant_weights(guest, schedule)) continue;
    int ready = -1;  // a writer that has moved did so to an earlier place, so this is late enough
    for (const View& read : guest.reads()) {
      if (!traffic.writers[read.buffer].empty()) ready = std::max(ready, traffic.writers[read.buffer].back());
    }
    for (const int earlier : traffic.readers[guest.parts[0].core->inputs[0].buffer]) {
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
  const Traffic traffic(operations, schedule);
  for (Operation& operation : operations) {
    if (!has_narrow_constant_weights(operation, schedule)) continue;
    Step& core = *operation.parts[0].core;
    View& image = core.inputs[0];
    const auto* conv = std::get_if<kernel::Conv>(&core.kernel);
    const int writer = traffic.private_writer(image.buffer);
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

std::vector<Operation> merge_steps(Schedule& schedule, const Merging& merging) {
  std::vector<Operation> operations;
  if (!merging.steps) {
    std::ranges::transform(schedule.steps, std::back_inserter(operations), operation_of);
    return operations;
  }
  operations = Chains(schedule).take();
  if (merging.attention) fuse_attention(operations, schedule);
  if (merging.loose_images) read_loose_images(operations, schedule);
  merge_siblings(operations, schedule);
  std::erase_if(operations, [](const Operation& operation) { return operation.parts.empty(); });

  std::vector<std::vector<int>> touched;
  for (Operation& operation : operations) {
    for (Part& part : operation.parts) relax(part.body);
    touched.emplace_back();
    for (const View& view : operation.reads()) touched.back().push_back(view.buffer);
    for (const View& view : operation.writes()) touched.back().push_back(view.buffer);
  }
  plan_arena(schedule, touched);
  return operations;
}

}  // namespace halfwise
