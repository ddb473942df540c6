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
    if (tensor.stored.amount() > 0 && std::isfinite(tensor.stored.amount())) prices.push_back(tensor.stored.amount());
  }
  std::ranges::sort(prices);
  return prices.empty() ? 1 : prices[prices.size() / 2];
}

}  // namespace

Planner::Planner(const Retyper& retyper, const Profile& profile, double headroom,
                 const std::set<std::string>& keep_wide)
    : retyper_(retyper), profile_(profile), headroom_(headroom), typical_price_(median_price(profile)) {
  const auto vertex_of = [&](const Port& port) {
    return retyper.interface_type(port.name) == retyper.half() ? kNarrow : kWide;
  };
  for (const Port& input : retyper.model().graph.inputs) flows_[input.name].writer = vertex_of(input);
  for_each_graph(retyper.model().graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) add_node(node, keep_wide.contains(node.id()));
    for (const Port& output : graph.outputs) flows_[output.name].readers.push_back({vertex_of(output), {}});
  });
  for (const auto& [name, flow] : std::map(flows_.begin(), flows_.end())) {
    if (const auto tensor = profile.tensors.find(name); tensor != profile.tensors.end())
      add_tensor(tensor->second, flow);
  }
}

void Planner::add_node(const Node& node, bool keep_wide) {
  const auto ran = profile_.nodes.find(node.id());
  if (ran == profile_.nodes.end()) return;
  const NodeProfile& work = ran->second;
  const auto found = retyper_.narrowings().find(node.id());
  const Narrowing* narrowing =
      found != retyper_.narrowings().end() && !work.is_static && (!keep_wide || has_factors(node)) ? &found->second
                                                                                                   : nullptr;
  const int vertex = narrowing != nullptr ? vertices_++ : kWide;
  const bool product = narrowing != nullptr && has_factors(node);
  const int result = product ? vertices_++ : vertex;

  double price = work.weight_price;
  for (size_t index = 0; index < node.inputs.size() && !reads_any_type(node); ++index) {
    const bool narrows = narrowing != nullptr && narrowing->inputs[index];
    flows_[node.inputs[index]].readers.push_back(narrows ? Reader{index < 2 ? vertex : result, work.reads[index]}
                                                         : Reader{kWide, {}});
    const auto weight = profile_.weights.find(node.inputs[index]);
    if (narrows && weight != profile_.weights.end() && weight->second.largest > format_of(retyper_.half()).largest)
      price = kForbidden;
  }
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    Flow& flow = flows_[node.outputs[index]];
    flow.writer = narrowing != nullptr && narrowing->outputs[index] ? result : kWide;
    flow.writer_rounds = !work.is_exact;
    flow.is_static = work.is_static;
  }
  if (narrowing == nullptr) return;
  charges_.push_back({vertex, kWide, roofline_.node_seconds(work.elements_moved, work.multiply_adds, true), price});
  const Choice choice{node.id(), product ? vertices_++ : vertex, vertex, result};
  charges_.push_back(
      {kNarrow, choice.arithmetic, roofline_.node_seconds(work.elements_moved, work.multiply_adds, false), 0});
  nodes_.push_back(choice);
  // With FP16 sums, a product with an FP32 result still sums in FP32.
  charges_.push_back({result, kWide, 0, keep_wide ? kForbidden : work.arithmetic_price});
  if (product) add_product(node, work, choice);
}

/// A matrix product has four widths, and each vertex of its Choice being narrow implies that the one before is.
void Planner::add_product(const Node& node, const NodeProfile& work, const Choice& choice) {
  charges_.push_back({choice.result, choice.operands, kForbidden, 0});
  charges_.push_back({choice.operands, choice.arithmetic, kForbidden, 0});
  // Not every runtime has a kernel for an FP32 result. At more than a Cast's cost, it is chosen only for accuracy.
  const double wide_result = 1.1 * roofline_.cast_seconds(profile_.tensors.at(node.id()).elements);
  charges_.push_back({choice.operands, choice.result, wide_result, 0});

  constexpr double kLeftAfterSplit = 1e-4;  // of the price; remainders of small values are subnormal
  const double one_product = roofline_.node_seconds(work.elements_moved, work.multiply_adds, true) + wide_result;
  Charge split{choice.arithmetic, choice.operands, one_product, kLeftAfterSplit * (work.weight_price + typical_price_)};
  for (size_t index = 0; index < 2; ++index) {
    const std::string& factor = node.inputs[index];
    if (retyper_.is_exact_weight(factor)) continue;
    const auto computed = profile_.tensors.find(factor);
    const bool is_weight = computed == profile_.tensors.end();
    split.seconds += one_product + (is_weight ? 0 : 2 * roofline_.cast_seconds(computed->second.elements));
    split.price += kLeftAfterSplit * work.reads[index].amount();
    const double largest = is_weight ? profile_.weights.at(factor).largest : computed->second.largest * headroom_;
    if (largest > format_of(retyper_.half()).largest) split.price = kForbidden;
  }
  charges_.push_back(split);
}

/// A tensor is rounded by its writer for all readers, or else by a Cast for the narrow ones. One Cast serves them
/// all, so an extra vertex stands for "some reader is narrow", and another for "all readers are narrow".
void Planner::add_tensor(const TensorProfile& tensor, const Flow& flow) {
  const bool overflows = tensor.largest * (flow.is_static ? 1 : headroom_) > format_of(retyper_.half()).largest;
  // No price is quite 0, so that a high enough rate widens everything: the backward pass cannot see decisions.
  const auto amount = [&](const Price& price) {
    if (overflows) return kForbidden;
    return price.seen ? price.amount() + typical_price_ * 1e-6 : typical_price_;
  };
  if (flow.writer > kWide && (flow.writer_rounds || overflows))
    charges_.push_back({flow.writer, kWide, 0, amount(tensor.stored)});

  const double cast = flow.is_static ? 0 : roofline_.cast_seconds(tensor.elements);
  const int some_narrow = vertices_++;
  const int all_narrow = vertices_++;
  charges_.push_back({some_narrow, flow.writer, cast, 0});
  charges_.push_back({flow.writer, all_narrow, cast, 0});
  for (const auto& [reader, price] : flow.readers) {
    if (reader == kNarrow) {  // a 16-bit output, which is rounded whatever the plan
      charges_.push_back({kNarrow, flow.writer, cast, 0});
      continue;
    }
    if (reader != kWide) charges_.push_back({reader, flow.writer, 0, amount(price)});
    charges_.push_back({reader, some_narrow, kForbidden, 0});
    charges_.push_back({all_narrow, reader, kForbidden, 0});
  }
}

Candidate Planner::evaluate(std::vector<bool> narrow) const {
  Candidate candidate;
  for (const auto& [id, arithmetic, operands, result] : nodes_) {
    const Width with_wide_result = narrow[operands] ? Width::kHalfFactors : Width::kSplitFactors;
    if (narrow[arithmetic]) candidate.plan.emplace(id, narrow[result] ? Width::kHalf : with_wide_result);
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
      plan.emplace(node.id(), Width::kHalf);
    }
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const auto planned = plan.find(node.id());
      const bool rounds = planned != plan.end() &&
                          (planned->second == Width::kHalf || (planned->second == Width::kHalfFactors && index < 2));
      if (!rounds || !narrowing->second.inputs[index]) read_wide.insert(node.inputs[index]);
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
