#include "explain/scene.h"

#include <cmath>
#include <map>

namespace halfwise {
namespace {

template <class Map>
const typename Map::mapped_type& entry_or_empty(const Map& map, const std::string& key) {
  static const typename Map::mapped_type kEmpty{};
  const auto found = map.find(key);
  return found == map.end() ? kEmpty : found->second;
}

}  // namespace

Scene::Scene(const Subject& of, const Profile& prices, const Twin& drifts, std::vector<std::string> tiny)
    : subject(of),
      profile(prices),
      twin(drifts),
      tiny_weights(std::move(tiny)),
      graph(of.retyper.model().graph),
      format(format_of(of.retyper.half())) {
  // A price of 1 is one element at the limit, or many well within it.
  constexpr double kLeastPrice = 0.01;
  constexpr double kLeastShare = 0.02;
  double ordinary = 0;
  for (const auto& [name, tensor] : profile.tensors) {
    if (std::isfinite(tensor.stored.independent)) ordinary += tensor.stored.independent - tensor.underflow_price;
  }
  notable_price_ = std::max(kLeastPrice, kLeastShare * ordinary);
}

double Scene::largest(const std::string& tensor) const {
  return std::max(entry_or_empty(profile.tensors, tensor).largest,
                  entry_or_empty(subject.retyper.census(), tensor).largest);
}

Drift Scene::drift(const std::string& tensor) const { return entry_or_empty(twin.tensors, tensor); }

bool Scene::is_rounded(const std::string& tensor) const {
  const Node* writer = graph.writer(tensor);
  if (writer != nullptr &&
      subject.writes_half(subject.plan, *writer, std::ranges::find(writer->outputs, tensor) - writer->outputs.begin()))
    return true;
  return is_half(subject.retyper.interface_type(tensor)) ||
         std::ranges::any_of(graph.reads(tensor), [&](const GraphIndex::Read& read) {
           return subject.reads_half(subject.plan, *read.node, read.index) && profile.nodes.contains(read.node->id());
         });
}

bool Scene::overflows(const std::string& tensor) const {
  return halfwise::overflows(format, largest(tensor)) && is_rounded(tensor);
}

bool Scene::underflows(const std::string& tensor) const {
  const TensorProfile& found = entry_or_empty(profile.tensors, tensor);
  return found.underflow_price > found.stored.independent / 2 && found.stored.amount() > notable_price_ &&
         is_rounded(tensor);
}

bool Scene::is_exact(const Node& node) const {
  const bool judged = subject.retyper.narrowings().contains(node.id()) && profile.nodes.contains(node.id());
  return judged ? profile.nodes.at(node.id()).is_exact
                : node.is("Cast") && subject.retyper.types().at(node.inputs[0]) == DType::kF32 &&
                      subject.retyper.types().at(node.id()) == DType::kF32;
}

bool Scene::is_product(const Node& node) const {
  return entry_or_empty(profile.nodes, node.id()).multiply_adds > entry_or_empty(profile.tensors, node.id()).elements;
}

bool Scene::is_light(const Node& node) const {
  return !is_product(node) && !node.op.ends_with("Normalization") && !node.op.ends_with("Softmax") &&
         node.subgraphs().empty() && !counts_in_floats(node) && subject.retyper.types().at(node.id()) == DType::kF32;
}

bool Scene::counts_in_floats(const Node& node) const {
  if (subject.retyper.types().at(node.id()) != DType::kF32) return false;
  if (!node.is("Cast") && !node.is("CastLike")) return node.is("Range");
  const DType from = subject.retyper.types().at(node.inputs[0]);
  return !is_float(from) && from != DType::kBool;
}

std::string Scene::origin(std::string tensor) const {
  for (const Node* writer = graph.writer(tensor); writer != nullptr && is_exact(*writer);
       writer = graph.writer(tensor)) {
    const auto is_data = [&](const std::string& input) {
      return !input.empty() && subject.retyper.types().at(input) == DType::kF32;
    };
    if (std::ranges::count_if(writer->inputs, is_data) != 1) break;
    tensor = *std::ranges::find_if(writer->inputs, is_data);
  }
  return tensor;
}

void Scene::keep_wide(const std::string& tensor, Repair& repair) const {
  std::vector<std::string> pending = {tensor};
  std::set<const Node*> passed;
  if (const Node* writer = graph.writer(tensor)) repair.insert(writer->id());
  while (!pending.empty()) {
    const std::string next = std::move(pending.back());
    pending.pop_back();
    if (is_half(subject.retyper.interface_type(next))) repair.insert(next);
    for (const auto& [reader, index] : graph.reads(next)) {
      if (!passed.insert(reader).second) continue;
      if (subject.plan.contains(reader->id())) repair.insert(reader->id());
      if (is_exact(*reader)) pending.insert(pending.end(), reader->outputs.begin(), reader->outputs.end());
    }
  }
}

std::vector<Suspect> Scene::roundings(const Repair& repair) const {
  const Plan plan = subject.plan_with(repair);
  std::map<std::pair<std::string, Fault>, double> prices;
  std::set<std::string> stored;  // in 16 bits already, so that reading them rounds nothing
  const auto store = [&](const std::string& tensor, bool rounds) {
    if (stored.insert(tensor).second && rounds)
      prices[{tensor, Fault::kDigits}] += entry_or_empty(profile.tensors, tensor).stored.amount();
  };
  const auto store_ports = [&](const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      if (is_half(subject.retyper.interface_type(port.name)) && !repair.contains(port.name)) store(port.name, true);
    }
  };
  store_ports(subject.retyper.model().graph.inputs);
  for (const Node* node : graph.nodes()) {
    const NodeProfile& work = entry_or_empty(profile.nodes, node->id());
    const bool narrow = plan.contains(node->id());
    if (narrow ? subject.numerics.half_sums : subject.numerics.tf32)
      prices[{node->id(), Fault::kArithmetic}] += work.arithmetic_price;
    if (node->is("Cast") && is_exact(*node) && stored.contains(node->inputs[0])) stored.insert(node->id());
    if (!narrow) continue;
    const auto is_unfit = [&](const std::string& input) {
      return graph.weight(origin(input)) != nullptr &&
             (overflows(origin(input)) || std::ranges::count(tiny_weights, origin(input)) > 0);
    };
    if (!work.main_weight.empty() && std::ranges::none_of(node->inputs, is_unfit))
      prices[{origin(work.main_weight), Fault::kDigits}] += work.weight_price;
    for (size_t index = 0; index < work.reads.size(); ++index) {
      const std::string& input = node->inputs[index];
      if (subject.reads_half(plan, *node, index) && !stored.contains(input))
        prices[{origin(input), Fault::kDigits}] += work.reads[index].amount();
    }
    for (size_t index = 0; index < node->outputs.size(); ++index) {
      if (subject.writes_half(plan, *node, index)) store(node->outputs[index], !work.is_exact);
    }
  }
  store_ports(subject.retyper.model().graph.outputs);

  std::vector<Suspect> found;
  for (const auto& [place, price] : prices) {
    if (price > 0 && std::isfinite(price) && !overflows(place.first))
      found.push_back({place.second, place.first, {}, price});
  }
  std::ranges::stable_sort(found, std::greater{}, &Suspect::price);
  return found;
}

double Scene::ordinary_price(const Repair& repair) const {
  double total = 0;
  for (const Suspect& rounding : roundings(repair)) {
    const Census& weight = entry_or_empty(subject.retyper.census(), rounding.tensor);
    const bool out_of_range =
        underflows(rounding.tensor) || (weight.elements > 0 && weight.largest < format.smallest_normal);
    if (!out_of_range) total += rounding.price;
  }
  return total;
}

}  // namespace halfwise
