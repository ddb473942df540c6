#include "backend/cuda/chooser.h"

#include <fmt/format.h>

#include <random>
#include <set>

#include "backend/cuda/candidates.h"
#include "backend/cuda/replay.h"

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
    for (const View& view : views) {
      if (std::ranges::count(names, name_of(view.dtype)) == 0) names.push_back(name_of(view.dtype));
    }
    return fmt::to_string(fmt::join(names, ", "));
  };
  KernelTime description{name, types(operation.reads()) + " -> " + types(operation.writes()), {}};
  for (const int origin : operation.origins) {
    if (origin > 0 && std::ranges::count(description.nodes, schedule.origins[origin]) == 0)
      description.nodes.push_back(schedule.origins[origin]);
  }
  for (const Part& part : operation.parts) {
    if (part.is_matmul_or_conv() && operation.kind == Operation::Kind::kPlain)
      description.multiply_adds += multiply_adds(*part.core);
  }
  return description;
}

}  // namespace

Tuning Chooser::tuning() const { return {device_.name(), choices_, binder_.kernels().kept(), binder_.cudnn_version()}; }

void Chooser::adopt(Tuning tuning) {
  choices_.merge(tuning.choices);
  binder_.kernels().adopt(std::move(tuning.kernels));
  binder_.set_recorded_cudnn_version(tuning.cudnn_version);
}

void Chooser::time_candidates(const std::vector<Problem>& problems, const Setting& setting) {
  std::vector<std::pair<const Problem*, const Candidate*>> trials;
  std::vector<Calls> calls;
  std::set<std::string> seen;
  for (const Problem& problem : problems) {
    if (problem.id.empty() || choices_.contains(problem.id) || !seen.insert(problem.id).second) continue;
    for (const Candidate& candidate : problem.candidates) {
      if (!candidate.promising) continue;
      trials.emplace_back(&problem, &candidate);
      calls.push_back(candidate.make(Style::kTailored));
    }
  }
  binder_.kernels().compile(calls, false);
  fill_with_noise(device_, bench_.arena.get(setting.schedule.arena_bytes), setting.schedule.arena_bytes);

  std::multimap<double, size_t> by_time;
  for (size_t index = 0; index < trials.size(); ++index) {
    const std::optional<Bound> bound = binder_.bind(calls[index], setting, Binder::Trust::kBlind);
    if (!bound) continue;
    Queue queue = bench_.queue_for(setting.schedule, bound->scratch_bytes);
    const double seconds = seconds_among_repeats(device_, [&] { (*bound)(queue); });
    by_time.emplace(seconds, index);
  }
  for (const auto& [seconds, index] : by_time) {
    const auto [problem, candidate] = trials[index];
    if (!choices_.contains(problem->id) && binder_.bind(calls[index], setting, Binder::Trust::kNone))
      choices_[problem->id] = candidate->name;
  }
}

Chooser::Pick Chooser::pick(const Problem& problem) const {
  const std::vector<Candidate>& candidates = problem.candidates;
  if (const auto choice = choices_.find(problem.id); choice != choices_.end()) {
    const auto found = std::ranges::find(candidates, choice->second, &Candidate::name);
    if (found != candidates.end()) return {static_cast<size_t>(found - candidates.begin()), Style::kTailored, true};
  }
  std::set<std::string> tried;
  for (size_t index = 0; policy_.prefer_compiled && index < candidates.size(); ++index) {
    if (!tried.insert(candidates[index].family).second) continue;
    for (const Style style : kStyles) {
      if (binder_.kernels().has(candidates[index].make(style))) return {index, style};
    }
  }
  return {};
}

/// Where a library fails the pick, the next candidate that runs takes its place.
Bound Chooser::bind(const Problem& problem, Pick& pick, const Calls& calls, const Setting& setting) {
  std::optional<Bound> bound =
      binder_.bind(calls, setting, pick.on_record ? Binder::Trust::kOnRecord : Binder::Trust::kNone);
  for (size_t index = 0; !bound && index < problem.candidates.size(); ++index) {
    const Calls other = problem.candidates[pick.candidate = index].make(pick.style);
    binder_.kernels().compile({other}, true);
    bound = binder_.bind(other, setting, Binder::Trust::kNone);
  }
  if (!bound)
    throw InputError("cuBLASLt has no kernel for one of the model's matrix products on {}; use --device cpu",
                     device_.name());
  return std::move(*bound);
}

LaunchPlan Chooser::plan(const Program& program, Numerics numerics) {
  binder_.constants().sweep();
  std::pair<Schedule, std::vector<Operation>> merged = operations_for(program, device_.traits(), numerics);
  Schedule& schedule = merged.first;
  const std::vector<Operation>& operations = merged.second;
  const Setting setting{schedule, device_.traits(), numerics};
  std::vector<Problem> problems;
  for (const Operation& operation : operations) {
    Problem& problem = problems.emplace_back(Problem{"", candidates_for(operation, setting)});
    if (problem.candidates.size() > 1) problem.id = problem_id(operation, setting);
  }
  if (policy_.autotune && !numerics.exact) time_candidates(problems, setting);

  std::map<std::string, Pick> known;
  std::vector<Pick> picks;
  std::vector<Calls> calls;
  for (const Problem& problem : problems) {
    const bool repeats = !problem.id.empty() && known.contains(problem.id);
    const Pick& chosen = picks.emplace_back(known[problem.id] = repeats ? known[problem.id] : pick(problem));
    calls.push_back(problem.candidates[chosen.candidate].make(chosen.style));
  }
  for (size_t index = 0; policy_.compile_generic && index < problems.size(); ++index) {
    for (const Style style : {Style::kAnySize, Style::kAnyLayout})
      calls.push_back(problems[index].candidates[picks[index].candidate].make(style));
  }
  binder_.kernels().compile(calls, true);

  LaunchPlan plan;
  for (size_t index = 0; index < problems.size(); ++index) {
    Bound bound = bind(problems[index], picks[index], calls[index], setting);
    plan.scratch_bytes = std::max(plan.scratch_bytes, bound.scratch_bytes);
    plan.entries.push_back(
        {std::move(bound),
         description_of(operations[index], problems[index].candidates[picks[index].candidate].name, schedule)});
  }
  for (const Endpoint& output : schedule.outputs) plan.outputs.emplace_back(output.view, schedule, binder_.constants());
  HALFWISE_CU(cuStreamSynchronize, device_.stream());  // the weights may next be read on another stream
  schedule.steps.clear();
  for (Buffer& buffer : schedule.buffers) {
    if (buffer.is_constant()) buffer.constant = Tensor(buffer.dtype, {0});
  }
  plan.schedule = std::move(schedule);
  return plan;
}

}  // namespace halfwise::cuda
