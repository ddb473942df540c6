#include "search/planner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "tensor/rounding.h"

namespace halfwise {
namespace {

constexpr double kForbidden = std::numeric_limits<double>::infinity();
constexpr int kNarrow = MinCut::kNarrow;
constexpr int kWide = MinCut::kWide;

/// Mostly the forecast: the measured price is noisy, and a search would pick the nodes where it fell low.
double weight_price(const NodeSensitivity& work) { return std::lerp(work.weight_forecast, work.weight_price, 0.25); }

double median_price(const Sensitivities& sensitivities) {
  std::vector<double> prices;
  for (const auto& [name, tensor] : sensitivities.tensors) {
    if (tensor.stored.amount() > 0 && std::isfinite(tensor.stored.amount())) prices.push_back(tensor.stored.amount());
  }
  std::ranges::sort(prices);
  return prices.empty() ? 1 : prices[prices.size() / 2];
}

}  // namespace

Planner::Planner(const Retyper& retyper, const Sensitivities& sensitivities, const LatencyModel& latency,
                 Constraints constraints)
    : retyper_(retyper),
      sensitivities_(sensitivities),
      latency_(latency),
      constraints_(std::move(constraints)),
      typical_price_(median_price(sensitivities)) {
  const auto vertex_of = [&](const Port& port) { return is_half(retyper.interface_type(port.name)) ? kNarrow : kWide; };
  for (const Port& input : retyper.model().graph.inputs) flows_[input.name].writer = vertex_of(input);
  for_each_graph(retyper.model().graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) add_node(node);
    for (const Port& output : graph.outputs) flows_[output.name].readers.push_back({vertex_of(output)});
  });
  for (const auto& [name, flow] : flows_) {
    if (!sensitivities.tensors.contains(name)) continue;
    add_tensor(name, flow);
    add_codes(name, flow);
  }
  for (const LatencyModel::Block& block : latency.blocks()) {
    const int whole = vertices_++;
    charge(kNarrow, whole, block.seconds);
    for (const Node* node : block.nodes)
      charge(whole, nodes_.contains(node->id()) ? nodes_.at(node->id()).result : kWide, kForbidden);
  }
  std::vector<MinCut::Edge> pairs;
  pairs.reserve(charges_.size() + vertices_);
  for (const Charge& each : charges_) pairs.push_back(each.when);
  for (int vertex = 0; vertex < vertices_; ++vertex) pairs.push_back({vertex, kWide});
  min_cut_ = std::make_unique<MinCut>(vertices_, pairs);
}

/// What is forced cannot be forbidden; running the plan will show what comes of it.
void Planner::charge(int narrow, int wide, double seconds, double price) {
  if (narrow == kNarrow && !std::isfinite(price)) price = 0;
  if (narrow != kWide && wide != kNarrow && narrow != wide && seconds + price > 0)
    charges_.push_back({{narrow, wide}, seconds, price});
}

/// A saving is a charge on the other choice, which every plan is then credited with.
void Planner::reward(int narrow, double seconds) {
  if (seconds < 0) return charge(narrow, kWide, -seconds);
  charge(kNarrow, narrow, seconds);
  rewards_ += seconds;
}

bool Planner::overflows(const std::string& tensor, DType half) const {
  if (const auto weight = retyper_.weight_fits().find(tensor); weight != retyper_.weight_fits().end())
    return weight->second.largest > format_of(half).largest;
  const auto computed = sensitivities_.tensors.find(tensor);
  if (computed == sensitivities_.tensors.end()) return false;
  const bool is_static = flows_.contains(tensor) && flows_.at(tensor).is_static;
  // BF16 has FP32's range, and a mask at the end of that is no nearer to overflow in either.
  const double headroom = is_static || half == DType::kBF16 ? 1 : constraints_.headroom;
  return computed->second.largest * headroom > format_of(half).largest;
}

Planner::Choice Planner::choose_vertices(const Node& node) {
  if (constraints_.force_narrow.contains(node.id())) return {kNarrow, {kNarrow, kNarrow}, kNarrow};
  const int vertex = vertices_++;
  Choice choice{vertex, {vertex, vertex}, vertex};
  if (!has_factors(node) || !constraints_.wide_results) return choice;
  choice.result = vertices_++;
  for (size_t index = 0; index < 2; ++index) {
    if (!retyper_.is_exact_weight(node, index)) choice.factors[index] = vertices_++;
    charge(choice.result, choice.factors[index], kForbidden);
    charge(choice.factors[index], choice.arithmetic, kForbidden);
  }
  return choice;
}

void Planner::add_node(const Node& node) {
  const auto ran = sensitivities_.nodes.find(node.id());
  if (ran == sensitivities_.nodes.end()) return;
  const NodeSensitivity& work = ran->second;
  const auto found = retyper_.narrowings().find(node.id());
  const Narrowing* narrowing = found != retyper_.narrowings().end() && !work.is_static ? &found->second : nullptr;
  Choice choice = narrowing != nullptr ? choose_vertices(node) : Choice{kWide, {kWide, kWide}, kWide};
  if (narrowing != nullptr && work.byte_price) choice.byte = add_quantized(node, work, choice);
  const DType half = retyper_.half_of(node);

  for (size_t index = 0; index < node.inputs.size() && !reads_any_type(node); ++index) {
    const bool narrows = narrowing != nullptr && narrowing->inputs[index];
    const int vertex = index < 2 ? choice.factors[index] : choice.result;
    flows_[node.inputs[index]].readers.push_back(narrows ? Reader{vertex, work.reads[index], half} : Reader{kWide});
    if (choice.byte != kWide && index == retyper_.quantization().sites.at(node.id()).input)
      flows_[node.inputs[index]].readers.back().byte = choice.byte;
    if (narrows && overflows(node.inputs[index], half))
      charge(index < 2 ? choice.arithmetic : vertex, kWide, 0, kForbidden);
  }
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    Flow& flow = flows_[node.outputs[index]];
    flow.writer = narrowing != nullptr && narrowing->outputs[index] ? choice.result : kWide;
    flow.half = half;
    flow.writer_rounds = !work.is_exact;
    flow.is_static = work.is_static;
  }
  if (narrowing == nullptr) return;
  nodes_.emplace(node.id(), choice);
  charge(choice.arithmetic, kWide, latency_.node_seconds(node, true));
  charge(kNarrow, choice.arithmetic, latency_.node_seconds(node, false));
  charge(choice.factors[node.inputs.empty() || node.inputs[0] == work.main_weight ? 0 : 1], kWide, 0,
         weight_price(work));
  // With FP16 sums, a product with an FP32 result still sums in FP32.
  const double sums = half == DType::kF16 ? work.arithmetic_price : 0;
  charge(choice.result, kWide, 0, constraints_.keep_wide.contains(node.id()) ? kForbidden : sums);
  if (choice.result != choice.arithmetic) add_splits(node, work, choice);
}

void Planner::add_splits(const Node& node, const NodeSensitivity& work, const Choice& choice) {
  constexpr double kLeftAfterSplit = 2e-5;  // of the price; remainders of small values are subnormal
  charge(choice.arithmetic, choice.result, latency_.wide_result_seconds(node));
  for (size_t index = 0; index < 2; ++index) {
    const double whole = node.inputs[index] == work.main_weight ? weight_price(work) : work.reads[index].amount();
    charge(choice.arithmetic, choice.factors[index], latency_.split_seconds(node, index),
           kLeftAfterSplit * (whole + typical_price_));
  }
}

int Planner::add_quantized(const Node& node, const NodeSensitivity& work, const Choice& choice) {
  constexpr double kTimesHalf = 1000;  // about the ratio of the squared steps
  const Quantization::Site& site = retyper_.quantization().sites.at(node.id());
  const int byte = constraints_.force_narrow.contains(node.id()) && site.is_matmul_or_conv() ? kNarrow : vertices_++;
  const double price = work.byte_price.value_or(NAN);
  charge(byte, choice.result, kForbidden);
  charge(byte, kWide, 0, std::isnan(price) ? kTimesHalf * typical_price_ : price + typical_price_ * 1e-6);
  reward(byte, latency_.quantized_saving(node, site.input));
  return byte;
}

/// As for Casts, vertices stand for "some reader takes the codes" and "all do".
void Planner::add_codes(const std::string& name, const Flow& flow) {
  const auto without = std::ranges::count(flow.readers, kWide, &Reader::byte);
  if (without == std::ssize(flow.readers)) return;
  const int some = std::ranges::count(flow.readers, kNarrow, &Reader::byte) > 0 ? kNarrow : vertices_++;
  charge(some, kWide, latency_.quantize_seconds(name));
  for (const Reader& reader : flow.readers) charge(reader.byte, some, kForbidden);
  if (without > 0) return;
  const int all = vertices_++;
  reward(all, latency_.unwritten_saving(name));
  for (const Reader& reader : flow.readers) charge(all, reader.byte, kForbidden);
}

/// A tensor is rounded by its writer for all readers, or else by a Cast for the narrow ones. One Cast serves them
/// all, so an extra vertex stands for "some reader is narrow", and another for "all readers are narrow".
void Planner::add_tensor(const std::string& name, const Flow& flow) {
  // No price is quite 0, so that a high enough rate widens everything: the backward pass cannot see decisions.
  const auto amount = [&](const Sensitivity& price) {
    return price.seen ? price.amount() + typical_price_ * 1e-6 : typical_price_;
  };
  if (flow.half != DType::kUndefined) {
    const double rounding = flow.writer_rounds ? amount(sensitivities_.tensors.at(name).stored) : 0;
    charge(flow.writer, kWide, 0, overflows(name, flow.half) ? kForbidden : rounding);
  }
  const double cast = flow.is_static ? 0 : latency_.cast_seconds(name);
  const bool shared = flow.readers.size() > 1;
  const int some_narrow = shared ? vertices_++ : kWide;
  const int all_narrow = shared ? vertices_++ : kNarrow;
  charge(some_narrow, flow.writer, cast);
  charge(flow.writer, all_narrow, cast);
  for (const auto& [reader, price, half, byte] : flow.readers) {
    const double rounding = half == DType::kUndefined ? 0 : amount(price);
    // From one 16-bit type to the other there is always a Cast.
    const bool converts = half != DType::kUndefined && flow.half != DType::kUndefined && half != flow.half;
    const int writer = converts ? kWide : flow.writer;
    const bool shares_cast = shared && !converts && reader != kNarrow;
    charge(reader, writer, shares_cast ? 0 : cast, rounding);
    if (shares_cast) charge(reader, some_narrow, kForbidden);
    charge(shared ? all_narrow : flow.writer, reader, shared ? kForbidden : cast);
  }
}

Candidate Planner::evaluate(std::vector<bool> narrow) const {
  Candidate candidate{std::move(narrow), -rewards_};
  for (const auto& [when, seconds, price] : charges_) {
    if (!candidate.narrow[when.narrow] || candidate.narrow[when.wide]) continue;
    candidate.seconds += seconds;
    candidate.price += price;
  }
  return candidate;
}

Plan Planner::plan_of(const Candidate& candidate) const {
  const std::vector<bool>& narrow = candidate.narrow;
  Plan plan;
  for (const auto& [id, choice] : nodes_) {
    constexpr std::array kBySplits = {Width::kHalfFactors, Width::kSplitFirst, Width::kSplitSecond, Width::kSplitBoth};
    const Width split = kBySplits[(narrow[choice.factors[0]] ? 0 : 1) + (narrow[choice.factors[1]] ? 0 : 2)];
    if (narrow[choice.arithmetic]) plan.emplace(id, narrow[choice.result] ? Width::kHalf : split);
  }
  for (const std::string& id : constraints_.force_narrow) plan[id] = Width::kHalf;
  for (const auto& [id, choice] : nodes_) {
    if (narrow[choice.byte]) plan[id] = Width::kQuantized;
  }
  narrow_weight_views(plan);
  return plan;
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
    const auto ran = sensitivities_.nodes.find(node.id());
    const auto narrowing = retyper_.narrowings().find(node.id());
    const bool narrowable = narrowing != retyper_.narrowings().end();
    if (narrowable && ran != sensitivities_.nodes.end() && ran->second.is_static && ran->second.is_exact &&
        narrowing->second.outputs[0] && narrowing->second.half == retyper_.half() &&
        std::ranges::none_of(node.outputs, [&](const std::string& output) { return read_wide.contains(output); })) {
      plan.emplace(node.id(), Width::kHalf);
    }
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const auto planned = plan.find(node.id());
      const bool rounds =
          planned != plan.end() && (planned->second == Width::kHalf || planned->second == Width::kQuantized ||
                                    (index < 2 && !splits(planned->second, index)));
      if (!rounds || !narrowing->second.inputs[index] || narrowing->second.half != retyper_.half())
        read_wide.insert(node.inputs[index]);
    }
  }
}

Candidate Planner::cut(double rate, const std::vector<bool>& pinned) const {
  std::vector<double> latency;
  latency.reserve(charges_.size() + vertices_);
  for (const Charge& each : charges_) latency.push_back(each.seconds + rate * each.price);
  for (int vertex = 0; vertex < vertices_; ++vertex) latency.push_back(pinned[vertex] ? kForbidden : 0);
  return evaluate(min_cut_->solve(latency));
}

Candidate Planner::fastest() const { return cut(std::numeric_limits<double>::min(), std::vector<bool>(vertices_)); }

Candidate Planner::safest() const {
  std::vector<bool> narrow(vertices_, false);
  narrow[kNarrow] = true;
  return evaluate(narrow);
}

/// Between two plans, the rate at which they cost the same finds a plan that beats both, if there is one.
Planner::Bracket Planner::bracket(double price, const std::vector<bool>& pinned) const {
  Bracket found{cut(std::numeric_limits<double>::min(), pinned), safest()};
  if (found.over.price <= price) found.under = found.over;
  while (found.over.price > found.under.price && found.under.seconds > 1.0002 * found.over.seconds) {
    Candidate between =
        cut((found.under.seconds - found.over.seconds) / (found.over.price - found.under.price), pinned);
    if (between.price >= found.over.price || between.price <= found.under.price) break;
    (between.price > price ? found.over : found.under) = std::move(between);
  }
  return found;
}

/// Casts make a region change its type as a whole, so neighbours on the hull can be far apart. Pinning the dearest
/// vertices of such a region to FP32 breaks it into parts, of which some then fit.
Candidate Planner::within(double price, int effort) const {
  std::vector<bool> pinned(vertices_);
  Candidate best = safest();
  for (int round = 0; round <= effort && best.price <= price; ++round) {
    const auto [over, under] = bracket(price, pinned);
    if (under.seconds < best.seconds) best = under;
    if (over.price <= price || over.price <= under.price) break;
    const double bound = std::lerp(under.seconds, over.seconds, (price - under.price) / (over.price - under.price));
    if (best.seconds <= 1.001 * bound) break;

    std::vector<double> prices(vertices_);
    for (const auto& [when, seconds, amount] : charges_) {
      if (over.narrow[when.narrow] && !over.narrow[when.wide] && !under.narrow[when.narrow])
        prices[when.narrow] += amount;
    }
    // A quarter of what is over at a time, which leaves the cut to choose what goes with it.
    std::vector<int> order(vertices_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](int vertex) { return prices[vertex]; });
    double removed = 0;
    for (const int dearest : order) {
      if (removed >= (over.price - price) / 4 || prices[dearest] == 0) break;
      pinned[dearest] = true;
      removed += prices[dearest];
    }
  }
  return best;
}

}  // namespace halfwise
