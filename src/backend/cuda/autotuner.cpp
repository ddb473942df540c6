#include "backend/cuda/autotuner.h"

#include <fmt/format.h>

#include <random>
#include <set>

#include "backend/cuda/cuda_graph.h"
#include "backend/cuda/enumerate_tactics.h"
#include "base/lists.h"
#include "base/monitor.h"

namespace halfwise::cuda {
namespace {

/// Tensor cores draw less power on zeros, and then run faster than they will in use. These are small numbers in
/// every float type.
void fill_with_noise(const Device& device, std::byte* memory, size_t bytes) {
  std::minstd_rand random(1);  // NOLINT(cert-msc51-cpp): any noise will do
  std::vector<uint16_t> noise(size_t{1} << 18);
  for (uint16_t& bits : noise) bits = (random() >> 8 & 0x8fffU) | 0x3000U;
  device.fill(memory, bytes, std::as_bytes(std::span(noise)));
}

KernelTime description_of(const Operation& operation, const std::string& name, const Schedule& schedule) {
  const auto types = [](const std::vector<View>& views) {
    std::vector<std::string_view> names;
    for (const View& view : views) append_new(names, name_of(view.dtype));
    return fmt::to_string(fmt::join(names, ", "));
  };
  KernelTime description{name, types(operation.reads()) + " -> " + types(operation.writes()), {}};
  for (const int origin : operation.origins) {
    if (origin > 0) append_new(description.nodes, schedule.origins[origin]);
  }
  for (const Part& part : operation.parts) {
    if (part.is_matmul_or_conv() && !operation.is_attention()) description.multiply_adds += multiply_adds(*part.core);
  }
  return description;
}

/// What was written last is still in the GPU's cache. So each operation starts at the end at which the writer of its
/// largest input stopped.
void alternate_directions(const Schedule& schedule, const std::vector<Operation>& operations,
                          std::span<LaunchSequence> launches) {
  std::vector<bool> ends_at_last(schedule.buffers.size(), false);
  for (size_t index = 0; index < operations.size(); ++index) {
    const std::vector<View> reads = operations[index].reads();
    const auto largest = std::ranges::max_element(reads, {}, [&](const View& view) {
      const Buffer& buffer = schedule.buffers[view.buffer];
      return buffer.is_constant() ? 0 : buffer.elements;
    });
    const bool backward = largest != reads.end() && ends_at_last[largest->buffer];
    for (auto& launch : launches[index].list) {
      if (auto* kernel = std::get_if<KernelLaunch>(&launch)) kernel->backward = backward;
    }
    for (const View& view : operations[index].writes()) ends_at_last[view.buffer] = !backward;
  }
}

}  // namespace

Tuning Autotuner::tuning() const {
  return {device_.name(), choices_, binder_.kernels().kept(), binder_.cudnn_version()};
}

void Autotuner::adopt(Tuning tuning) {
  choices_.merge(tuning.choices);
  binder_.kernels().adopt(std::move(tuning.kernels));
  binder_.set_recorded_cudnn_version(tuning.cudnn_version);
}

void Autotuner::time_tactics(const std::vector<Problem>& problems, const CodegenOptions& options) {
  std::vector<std::pair<const Problem*, const Tactic*>> trials;
  std::vector<LaunchSequence> launches;
  std::set<std::string> seen;
  for (const Problem& problem : problems) {
    if (problem.id.empty() || choices_.contains(problem.id) || !seen.insert(problem.id).second) continue;
    for (const Tactic& tactic : problem.tactics) {
      if (!tactic.promising) continue;
      trials.emplace_back(&problem, &tactic);
      launches.push_back(tactic.make(Specialization::kThisShape));
    }
  }
  binder_.kernels().compile(launches, false);
  fill_with_noise(device_, memory_.arena.get(options.schedule.arena_bytes), options.schedule.arena_bytes);

  std::multimap<double, size_t> by_time;
  for (size_t index = 0; index < trials.size(); ++index) {
    const std::optional<BoundLaunches> bound = binder_.bind(launches[index], options, LaunchBinder::Trust::kBlind);
    if (!bound) continue;
    Bindings bindings = memory_.bindings_for(options.schedule, bound->scratch_bytes);
    const double seconds = seconds_among_repeats(device_, [&] { (*bound)(bindings); });
    by_time.emplace(seconds, index);
  }
  std::map<std::string, Rivals> rivals;
  for (const auto& [seconds, index] : by_time) {
    constexpr size_t kMostRivals = 7;
    const auto [problem, tactic] = trials[index];
    Rivals& near = rivals[problem->id];
    const bool is_first = near.tactics.empty();
    if (!is_first && (seconds > 1.1 * near.seconds + 1.2e-6 || near.tactics.size() == kMostRivals)) continue;
    if (!binder_.bind(launches[index], options, LaunchBinder::Trust::kNone)) continue;
    if (is_first) near.seconds = seconds;
    choices_.emplace(problem->id, tactic->name);
    near.tactics.push_back(tactic - problem->tactics.data());
  }
  if (!rivals.empty()) time_in_place(problems, rivals, options);
  static_cast<void>(memory_.take_fault(device_.stream()));  // noise is no valid index
}

/// Kernels overlap with those around them, as far as they leave each other room. So the fastest alone need not be the
/// fastest in its place, and each near rival gets a turn in the whole program, for as long as the budget lasts.
void Autotuner::time_in_place(const std::vector<Problem>& problems, const std::map<std::string, Rivals>& rivals,
                              const CodegenOptions& options) {
  constexpr double kBudgetSeconds = 1.5;
  constexpr double kLongestRun = 4e-3;
  constexpr double kLeastGain = 5e-4;
  std::vector<LaunchSequence> launches;
  std::map<std::string, std::vector<size_t>> places;
  for (const Problem& problem : problems) {
    places[problem.id].push_back(launches.size());
    launches.push_back(problem.tactics[pick(problem).tactic].make(Specialization::kThisShape));
    if (std::holds_alternative<HostCall>(launches.back().list[0])) return;
  }
  std::vector<std::optional<BoundLaunches>> bound(problems.size());
  const auto bind_at = [&](size_t place, const LaunchSequence& each) {
    binder_.kernels().compile({each}, false);
    bound[place] = binder_.bind(each, options, LaunchBinder::Trust::kBlind);
  };
  binder_.kernels().compile(launches, false);
  for (size_t place = 0; place < problems.size(); ++place) bind_at(place, launches[place]);
  const auto record = [&] {
    size_t scratch_bytes = 0;
    for (const auto& each : bound) scratch_bytes = std::max(scratch_bytes, each ? each->scratch_bytes : 0);
    Bindings bindings = memory_.bindings_for(options.schedule, scratch_bytes);
    return CudaGraph(device_, [&] {
      for (const auto& each : bound) {
        if (each) (*each)(bindings);
      }
    });
  };

  std::multimap<double, const std::string*, std::greater<>> by_share;
  for (const auto& [id, near] : rivals) by_share.emplace(near.seconds * static_cast<double>(places[id].size()), &id);
  CudaGraph best = record();
  if (best.seconds() > kLongestRun && best.seconds() > kLongestRun) return;
  const Clock::time_point start = Clock::now();
  for (const auto& [share, id] : by_share) {
    const std::vector<size_t>& tactics = rivals.at(*id).tactics;
    for (size_t rank = 1; rank < tactics.size() && seconds_since(start) < kBudgetSeconds; ++rank) {
      const auto before = bound;
      for (const size_t place : places[*id])
        bind_at(place, problems[place].tactics[tactics[rank]].make(Specialization::kThisShape));
      CudaGraph rival = record();
      if (time_ratio(rival, best) < 1 - kLeastGain) {
        best = std::move(rival);
        choices_[*id] = problems[places[*id][0]].tactics[tactics[rank]].name;
      } else {
        bound = before;
      }
    }
  }
}

Autotuner::Pick Autotuner::pick(const Problem& problem) const {
  const std::vector<Tactic>& tactics = problem.tactics;
  if (const auto choice = choices_.find(problem.id); choice != choices_.end()) {
    const auto found = std::ranges::find(tactics, choice->second, &Tactic::name);
    if (found != tactics.end()) return {static_cast<size_t>(found - tactics.begin()), Specialization::kThisShape, true};
  }
  std::set<std::string> tried;
  for (size_t index = 0; policy_.prefer_compiled && index < tactics.size(); ++index) {
    if (!tried.insert(tactics[index].family).second) continue;
    for (const Specialization level : kSpecializations) {
      if (binder_.kernels().has(tactics[index].make(level))) return {index, level};
    }
  }
  return {};
}

/// Where a library fails the pick, the next tactic that runs takes its place.
BoundLaunches Autotuner::bind(const Problem& problem, Pick& pick, const LaunchSequence& launches,
                              const CodegenOptions& options) {
  std::optional<BoundLaunches> bound =
      binder_.bind(launches, options, pick.on_record ? LaunchBinder::Trust::kOnRecord : LaunchBinder::Trust::kNone);
  for (size_t index = 0; !bound && index < problem.tactics.size(); ++index) {
    const LaunchSequence other = problem.tactics[pick.tactic = index].make(pick.level);
    binder_.kernels().compile({other}, true);
    bound = binder_.bind(other, options, LaunchBinder::Trust::kNone);
  }
  if (!bound)
    throw InputError("cuBLASLt has no kernel for one of the model's matmuls on {}; use --device cpu", device_.name());
  return std::move(*bound);
}

LaunchList Autotuner::compile(const Program& program, Numerics numerics) {
  binder_.constants().sweep();
  auto [schedule, operations] = schedule_for_gpu(program, device_.traits().fusion(numerics));
  const CodegenOptions options{schedule, device_.traits(), numerics};
  std::vector<Problem> problems;
  for (const Operation& operation : operations) {
    Problem& problem = problems.emplace_back(Problem{"", enumerate_tactics(operation, options)});
    if (problem.tactics.size() > 1)
      problem.id = fmt::format("{}/{}", problem_id(operation, options), problem.tactics.size());
  }
  if (policy_.autotune && !numerics.exact) time_tactics(problems, options);

  std::map<std::string, Pick> known;
  std::vector<Pick> picks;
  std::vector<LaunchSequence> launches;
  for (const Problem& problem : problems) {
    const bool is_known = !problem.id.empty() && known.contains(problem.id);
    const Pick& chosen = picks.emplace_back(known[problem.id] = is_known ? known[problem.id] : pick(problem));
    launches.push_back(problem.tactics[chosen.tactic].make(chosen.level));
  }
  for (size_t index = 0; policy_.compile_generic && index < problems.size(); ++index) {
    for (const Specialization level : {Specialization::kAnySize, Specialization::kAnyLayout})
      launches.push_back(problems[index].tactics[picks[index].tactic].make(level));
    for (const Tactic& tactic : problems[index].tactics) {
      if (tactic.serves_other_shapes) launches.push_back(tactic.make(Specialization::kAnySize));
    }
  }
  binder_.kernels().compile(launches, true);
  alternate_directions(schedule, operations, launches);

  LaunchList list;
  for (size_t index = 0; index < problems.size(); ++index) {
    BoundLaunches bound = bind(problems[index], picks[index], launches[index], options);
    list.scratch_bytes = std::max(list.scratch_bytes, bound.scratch_bytes);
    list.entries.push_back(
        {std::move(bound),
         description_of(operations[index], problems[index].tactics[picks[index].tactic].name, schedule)});
  }
  for (const Endpoint& output : schedule.outputs) list.outputs.emplace_back(output.view, schedule, binder_.constants());
  HALFWISE_CU(cuStreamSynchronize, device_.stream());  // the weights may next be read on another stream
  for (Buffer& buffer : schedule.buffers) {
    if (buffer.is_constant()) buffer = {buffer.dtype, buffer.elements, Tensor(buffer.dtype, {0})};
  }
  list.schedule = std::move(schedule);
  return list;
}

}  // namespace halfwise::cuda
