#include "search/planner.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tensor/rounding.h"

namespace halfwise {
namespace {

constexpr double kForbidden = std::numeric_limits<double>::infinity();
constexpr int kNarrow = MinCut::kNarrow;
constexpr int kWide = MinCut::kWide;

double median_price(const Profile& profile) {
  std::vector<double> prices;
  for (const auto& [name, tensor] : profile.tensors) {
    if (tensor.price > 0 && std::isfinite(tensor.price)) prices.push_back(tensor.price);
  }
  std::ranges::sort(prices);
  return prices.empty() ? 1 : prices[prices.size() / 2];
}

}  // namespace

Planner::Planner(const Retyper& retyper, const Profile& profile, double headroom)
    : retyper_(retyper), profile_(profile), headroom_(headroom), typical_price_(median_price(profile)) {
  const auto vertex_of = [&](const Port& port) {
    return retyper.interface_type(port.name) == retyper.half() ? kNarrow : kWide;
  };
  for (const Port& input : retyper.model().graph.inputs) flows_[input.name].writer = vertex_of(input);
  for_each_graph(retyper.model().graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) add_node(node);
    for (const Port& output : graph.outputs) flows_[output.name].readers.push_back(vertex_of(output));
  });
  for (const auto& [name, flow] : std::map(flows_.begin(), flows_.end())) {
    if (const auto tensor = profile.tensors.find(name); tensor != profile.tensors.end())
      add_tensor(tensor->second, flow);
  }
}

void Planner::add_node(const Node& node) {
  const auto ran = profile_.nodes.find(node.id());
  if (ran == profile_.nodes.end()) return;
  const NodeProfile& work = ran->second;
  const auto found = retyper_.narrowings().find(node.id());
  const Narrowing* narrowing = found != retyper_.narrowings().end() && !work.is_static ? &found->second : nullptr;
  const int vertex = narrowing != nullptr ? vertices_++ : kWide;

  double price = work.weight_price;
  for (size_t index = 0; index < node.inputs.size() && !reads_any_type(node); ++index) {
    const bool narrows = narrowing != nullptr && narrowing->inputs[index];
    flows_[node.inputs[index]].readers.push_back(narrows ? vertex : kWide);
    const auto weight = profile_.weights.find(node.inputs[index]);
    if (narrows && weight != profile_.weights.end() && weight->second.largest > format_of(retyper_.half()).largest)
      price = kForbidden;
  }
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    Flow& flow = flows_[node.outputs[index]];
    flow.writer = narrowing != nullptr && narrowing->outputs[index] ? vertex : kWide;
    flow.writer_rounds = !work.is_exact;
    flow.is_static = work.is_static;
  }
  if (narrowing == nullptr) return;
  nodes_.emplace_back(node.id(), vertex);
  charges_.push_back({vertex, kWide, roofline_.node_seconds(work.elements_moved, work.multiply_adds, true), price});
  charges_.push_back({kNarrow, vertex, roofline_.node_seconds(work.elements_moved, work.multiply_adds, false), 0});
}

/// A tensor is rounded by its writer, or else by a Cast for its readers. One Cast serves them all, so an extra vertex
/// stands for "some reader is narrow", and another for "some reader is wide".
void Planner::add_tensor(const TensorProfile& tensor, const Flow& flow) {
  // No price is quite 0, so that a high enough rate widens everything: the backward pass cannot see decisions.
  double price = tensor.priced ? tensor.price + typical_price_ * 1e-6 : typical_price_;
  const double room = flow.is_static ? 1 : headroom_;
  if (tensor.largest * room > format_of(retyper_.half()).largest) price = kForbidden;
  const double cast = flow.is_static ? 0 : roofline_.cast_seconds(tensor.elements);
  if (flow.writer > kWide && (flow.writer_rounds || price == kForbidden))
    charges_.push_back({flow.writer, kWide, 0, price});

  const int some_narrow = vertices_++;
  const int all_narrow = vertices_++;
  // A 16-bit output is rounded whatever the plan, so that is not the plan's to forbid.
  const bool always_rounded = std::ranges::count(flow.readers, kNarrow) > 0;
  charges_.push_back({some_narrow, flow.writer, cast, always_rounded ? 0 : price});
  charges_.push_back({flow.writer, all_narrow, cast, 0});
  for (const int reader : flow.readers) {
    charges_.push_back({reader, some_narrow, reader == kNarrow ? 2 * cast : kForbidden, 0});
    charges_.push_back({all_narrow, reader, kForbidden, 0});
  }
}

Candidate Planner::evaluate(std::vector<bool> narrow) const {
  Candidate candidate;
  for (const auto& [id, vertex] : nodes_) {
    if (narrow[vertex]) candidate.plan.insert(id);
  }
  for (const Charge& charge : charges_) {
    if (!narrow[charge.narrow] || narrow[charge.wide]) continue;
    candidate.seconds += charge.seconds;
    candidate.price += charge.price;
  }
  narrow_weight_views(candidate.plan);
  return candidate;
}

/// A node that only rearranges weights for 16-bit readers gives them the same values if it is 16-bit itself.
/// Then the weights are stored in 16 bits and need no Cast.
void Planner::narrow_weight_views(Plan& plan) const {
  std::vector<const Node*> nodes;
  std::unordered_set<std::string> read_wide;
  for_each_graph(retyper_.model().graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) nodes.push_back(&node);
    for (const Port& output : graph.outputs) read_wide.insert(output.name);
  });
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Node& node = **next;
    const auto ran = profile_.nodes.find(node.id());
    const auto narrowing = retyper_.narrowings().find(node.id());
    const bool narrowable = narrowing != retyper_.narrowings().end();
    if (narrowable && ran != profile_.nodes.end() && ran->second.is_static && ran->second.is_exact &&
        narrowing->second.outputs[0] &&
        std::ranges::none_of(node.outputs, [&](const std::string& output) { return read_wide.contains(output); })) {
      plan.insert(node.id());
    }
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (!narrowable || !narrowing->second.inputs[index] || !plan.contains(node.id()))
        read_wide.insert(node.inputs[index]);
    }
  }
}

Candidate Planner::plan_at(double rate) const {
  std::vector<MinCut::Charge> costs;
  costs.reserve(charges_.size());
  for (const auto& [narrow, wide, seconds, price] : charges_) costs.push_back({narrow, wide, seconds + rate * price});
  return evaluate(MinCut::solve(vertices_, costs));
}

Candidate Planner::wide() const {
  std::vector<bool> narrow(vertices_, false);
  narrow[kNarrow] = true;
  return evaluate(narrow);
}

std::vector<Candidate> Planner::ladder() const {
  // Between two plans, the rate at which they cost the same finds a plan that beats both, if there is one. Steps of
  // little time and little error are not worth telling apart.
  const Candidate slowest = wide();
  const double smallest_step = slowest.seconds / 1000;
  std::vector<Candidate> rungs = {plan_at(std::numeric_limits<double>::min())};
  std::vector<Candidate> pending = {slowest};
  while (!pending.empty()) {
    const Candidate& fast = rungs.back();
    const Candidate& slow = pending.back();
    const double step = slow.seconds - fast.seconds;
    if (step > 0 && fast.price > slow.price && (step > smallest_step || fast.price > 1.2 * slow.price)) {
      Candidate between = plan_at(step / (fast.price - slow.price));
      if (between.price < fast.price && between.price > slow.price) {
        pending.push_back(std::move(between));
        continue;
      }
    }
    if (slow.plan != fast.plan) rungs.push_back(slow);
    pending.pop_back();
  }
  return rungs;
}

}  // namespace halfwise
