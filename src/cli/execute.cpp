#include "cli/execute.h"

#include <cstdlib>

#include "base/files.h"
#include "base/limits.h"
#include "base/shell.h"
#include "base/text.h"
#include "ops/foreign.h"
#include "report/html.h"
#include "report/json.h"
#include "report/text.h"
#include "samples/loader_script.h"
#include "search/plan_file.h"

namespace halfwise {
namespace {

/// No file that is written may be one that is read, or another that is written.
void check_paths(Arguments& arguments) {
  using Path = std::filesystem::path;
  const auto place = [](const Path& path) { return weakly_canonical(absolute(path)); };
  std::vector<Path> taken = {arguments.other,
                             arguments.explain.observed,
                             arguments.explain.observed_inputs,
                             arguments.fix.observed_model,
                             arguments.plan,
                             arguments.job.criteria.labels,
                             arguments.load_outputs,
                             arguments.layer_info,
                             arguments.loader_script};
  for (const auto& [flag, path] : {std::pair("-o", arguments.output),
                                   {"--save-plan", arguments.save_plan},
                                   {"--json", arguments.json},
                                   {"--html", arguments.html},
                                   {"--save-inputs", arguments.job.save_inputs}}) {
    if (path.empty()) continue;
    if (path != arguments.output && path != arguments.job.save_inputs) check_destination(arguments.job, path);
    for (const Path& other : taken) {
      if (!other.empty() && place(other) == place(path))
        throw InputError("{} would overwrite '{}'; give it a path of its own", flag, other.string());
    }
    taken.push_back(path);
    arguments.job.destinations.push_back(path);
  }
}

/// Makes that GPU the first that NVIDIA's driver shows.
void choose_gpu(int number) {
  constexpr const char* kVariable = "CUDA_VISIBLE_DEVICES";
  const char* visible = std::getenv(kVariable);
  const std::vector<std::string> listed = split(visible != nullptr ? visible : "", ',');
  if (visible != nullptr && number >= std::ssize(listed))
    throw InputError("there is no GPU {} among those of {}; give a lower --device", number, kVariable);
  setenv(kVariable, (visible != nullptr ? listed[number] : std::to_string(number)).c_str(), 1);
}

std::map<std::string, DType> planned_types(const std::filesystem::path& plan) {
  std::map<std::string, DType> types;
  const SavedPlan saved = plan.empty() ? SavedPlan() : load_plan(plan);
  for (const SavedPlan::Entry& entry : saved.nodes) {
    DType type = entry.width == Width::kHalf ? entry.type : DType::kF32;
    if (entry.width == Width::kQuantized) type = saved.bytes;
    types[entry.tensor] = type;
    if (!entry.node.empty()) types[entry.node] = type;
  }
  return types;
}

template <class Result>
Answer answer_of(const Result& result, bool passed) {
  return {passed, to_text(result), to_json(result)};
}

Answer answer_to(Arguments& arguments) {
  const JobOptions& job = arguments.job;
  const auto judged = [](const auto& result) {
    result.verdict.require_evidence();
    return answer_of(result, result.verdict.passed());
  };
  if (arguments.command == "fix") {
    if (!arguments.plan.empty()) arguments.fix.plan = load_plan(arguments.plan);
    const FixResult result = fix(job, arguments.fix);
    if (result.stopped == Cancelled::By::kUser) return {false, to_text(result), "", true};
    if (result.passed() && !arguments.save_plan.empty()) write_file(arguments.save_plan, plan_text(result.plan));
    return answer_of(result, result.passed());
  }
  if (arguments.command == "compare") {
    if (names_arrays(job.model)) return judged(compare_saved(job, arguments.other));
    if (names_arrays(arguments.other))
      throw InputError(
          "'{}' is not a model; give saved outputs as --load-outputs, or to `halfwise explain` as --observed",
          arguments.other.string());
    return judged(arguments.load_outputs.empty() ? compare(job, arguments.other)
                                                 : compare_with_saved(job, arguments.load_outputs));
  }
  if (arguments.command == "verify") {
    const Verification result = verify(job, arguments.other, arguments.verify);
    return answer_of(result, result.passed());
  }
  if (arguments.command == "explain") return judged(explain(job, arguments.explain));
  if (arguments.command == "bench") return answer_of(bench(job, arguments.profile), true);
  if (arguments.command == "build") return answer_of(build(job, arguments.range, arguments.output), true);
  if (arguments.command == "inspect")
    return answer_of(inspect(job, arguments.tensor, arguments.layer_info, planned_types(arguments.plan)), true);
  RunResult result = run(job, arguments.output, arguments.save_tensors, arguments.dump_outputs);
  result.validates = arguments.validate;
  return answer_of(result, result.passed());
}

/// Of the run that the command judged; empty if it judged none of ours.
TensorStatistics statistics_for(Arguments arguments, const Answer& answer) {
  const std::string& command = arguments.command;
  const bool judges = command == "fix" || command == "explain" || command == "compare" || command == "verify";
  if (!judges || names_arrays(arguments.job.model) || !arguments.load_outputs.empty() ||
      is_engine_file(arguments.other))
    return {};
  arguments.job.warn = [](const std::string&) {};
  arguments.job.save_inputs.clear();
  const JobOptions& job = arguments.job;
  return chart(job, command == "fix" && answer.passed ? arguments.output : arguments.other);
}

}  // namespace

Answer execute(Arguments arguments, const std::function<void(const Answer&)>& announce) {
  check_paths(arguments);
  const MemoryLimit limit(arguments.max_memory);
  if (arguments.gpu_number > 0) choose_gpu(*arguments.gpu_number);
  for (const std::string& library : arguments.custom_ops) load_custom_operators(library);
  std::optional<TemporaryFolder> loaded;
  if (!arguments.loader_script.empty()) {
    arguments.job.inputs = loaded.emplace().path();
    run_loader_script(arguments.loader_script, loaded->path());
  }
  Answer answer = answer_to(arguments);
  announce(answer);
  if (answer.interrupted) throw Cancelled(Cancelled::By::kUser);
  if (!arguments.json.empty()) write_file(arguments.json, answer.json);
  if (arguments.html.empty()) return answer;
  TensorStatistics statistics;
  try {
    statistics = statistics_for(arguments, answer);
  } catch (const InputError& error) {
    arguments.job.warn(fmt::format("the page has no charts, because {}", error.what()));
  }
  write_file(arguments.html, to_html(answer.text, answer.json, statistics));
  return answer;
}

}  // namespace halfwise
