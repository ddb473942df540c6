#include "search/trial_builds.h"

#include "diagnose/kernel_audit.h"
#include "graph/index.h"

namespace halfwise {
namespace {

/// The id that a node of the plan has in the typed graph, where a graph output's name goes to the Cast after it.
const std::string& typed_id(const GraphIndex& typed, const std::string& id) {
  return typed.writer(id)->is("Cast") ? typed.writer(id)->inputs[0] : id;
}

/// trtexec writes tensors as text, so only so many can be seen. Every operator gets one node before any gets a second.
std::vector<const Node*> nodes_to_audit(const Graph& graph, const Ranges& ranges, const Plan& plan) {
  constexpr int64_t kMostElements = 1 << 22;
  std::multimap<int64_t, const Node*> by_size;
  for (const Node& node : graph.nodes) {
    if (plan.contains(node.id()) && plan.at(node.id()) == Width::kHalf && ranges.contains(node.id()) &&
        ranges.at(node.id()).is_fp32)
      by_size.emplace(element_count(ranges.at(node.id()).shape), &node);
  }
  std::map<std::string, int> turns;
  std::multimap<int, std::pair<int64_t, const Node*>> by_turn;
  for (const auto& [size, node] : by_size) by_turn.emplace(turns[node->op]++, std::pair(size, node));
  std::vector<const Node*> nodes;
  int64_t elements = 0;
  for (const auto& [turn, entry] : by_turn) {
    elements += entry.first;
    if (turn == 0 || elements <= kMostElements) nodes.push_back(entry.second);
  }
  return nodes;
}

}  // namespace

std::optional<TrialBuilds> TrialBuilds::open(const FixRequest& request) {
  const bool is_named = !request.trtexec.empty();
  if (!request.target.is_tensorrt() || request.trtexec == "none" || (request.provider == "none" && !is_named))
    return std::nullopt;
  const std::string program = is_named ? request.trtexec : "trtexec";
  if (is_on_path(program))
    return TrialBuilds({.trtexec = program, .provider = "", .binds_layers = true, .times = !request.target.names_gpu()},
                       request.target.has_tf32());
  if (is_named) throw InputError("there is no program '{}'; give --trtexec its path, or none", program);
  return std::nullopt;
}

RuntimeChoice TrialBuilds::begin(const Session& session, bool use_tf32) {
  if (made_ == 0)
    session.monitor.warn(
        fmt::format("checking with {} takes up to {} builds; --trtexec none goes without", choice_.trtexec, kMost));
  session.monitor.step(fmt::format("trtexec's build {} of at most {}", made_ + 1, kMost));
  ++made_;
  RuntimeChoice choice = choice_;
  choice.no_tf32 = has_tf32_ && !use_tf32;
  return choice;
}

TrialBuilds::Result TrialBuilds::run(const Session& session, const Model& typed, bool use_tf32) {
  Session given = session.given();
  const TrtexecExecutor trtexec(begin(given, use_tf32), given.samples());
  Result result{given.evaluate(typed, trtexec, {"on trtexec"}), std::nullopt};
  result.verdict.coverage.executor = trtexec.info();
  if (choice_.times && result.verdict.refusal.empty()) result.seconds = trtexec.seconds();
  return result;
}

std::set<std::string> TrialBuilds::find_suspects(const Session& session, Retyper& retyper, const Ranges& ranges,
                                                 const Plan& plan, const Verdict& failed, Numerics numerics) {
  const Model typed = retyper.apply(plan);
  const GraphIndex index(typed.graph);
  const std::vector<const Node*> nodes = nodes_to_audit(retyper.model().graph, ranges, plan);
  if (nodes.empty()) return {};
  std::set<std::string> ids;
  for (const Node* node : nodes) ids.insert(typed_id(index, node->id()));
  RuntimeChoice choice = begin(session, numerics.tf32);
  choice.times = false;
  const Sample& sample = session.samples()[failed.worst_samples()[0]];
  const KernelAudit audit = audit_kernels(session, typed, ids, sample, TrtexecExecutor(choice, {sample}), numerics);

  std::set<std::string> operators;
  std::set<std::string> cleared;
  for (const Node* node : nodes) {
    if (audit.wrong.contains(typed_id(index, node->id()))) operators.insert(node->op);
    if (audit.right.contains(typed_id(index, node->id()))) cleared.insert(node->id());
  }
  std::set<std::string> suspects;
  for_each_node(retyper.model().graph, [&](const Node& node) {
    if (operators.contains(node.op) && !cleared.contains(node.id())) suspects.insert(node.id());
  });
  return suspects;
}

}  // namespace halfwise
