#include "search/min_cut.h"

#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/boykov_kolmogorov_max_flow.hpp>
#include <cmath>
#include <cstdint>

namespace halfwise {

using Traits = boost::adjacency_list_traits<boost::vecS, boost::vecS, boost::directedS>;

struct Arc {
  int64_t capacity = 0;
  int64_t residual = 0;
  Traits::edge_descriptor reverse = {};
};

using Network = boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS, boost::no_property, Arc>;

struct MinCut::State {
  Network network;
  std::vector<Edge> edges;
  std::vector<Traits::edge_descriptor> arcs;  // by edge
};

MinCut::MinCut(int vertices, const std::vector<Edge>& edges) : state_(new State{Network(vertices), edges, {}}) {
  Network& network = state_->network;
  for (const auto& [narrow, wide] : edges) {
    const auto forward = add_edge(narrow, wide, network).first;
    const auto backward = add_edge(wide, narrow, network).first;
    network[forward].reverse = backward;
    network[backward].reverse = forward;
    state_->arcs.push_back(forward);
  }
}

MinCut::~MinCut() = default;

std::vector<bool> MinCut::solve(const std::vector<double>& costs) {
  auto& [network, edges, arcs] = *state_;
  const auto vertices = static_cast<int>(num_vertices(network));
  const auto matters = [](const Edge& edge) {
    return edge.narrow != edge.wide && (edge.narrow > kWide || edge.wide > kWide);
  };
  // Whole numbers make the flow exact. No cut costs more than labelling everything wide, which sets the scale.
  constexpr double kAllWide = 0x1p40;
  double all_wide = 0;
  for (size_t index = 0; index < edges.size(); ++index)
    all_wide += edges[index].narrow == kNarrow && matters(edges[index]) ? costs[index] : 0;
  const double scale = all_wide > 0 ? kAllWide / all_wide : kAllWide;
  for (size_t index = 0; index < edges.size(); ++index)
    network[arcs[index]].capacity =
        matters(edges[index]) ? std::llround(std::ceil(std::min(costs[index] * scale, 2 * kAllWide))) : 0;
  std::vector<boost::default_color_type> trees(vertices);
  boykov_kolmogorov_max_flow(network, get(&Arc::capacity, network), get(&Arc::residual, network),
                             get(&Arc::reverse, network), trees.data(), get(boost::vertex_index, network), kNarrow,
                             kWide);
  std::vector<bool> narrow(vertices);
  for (int vertex = 0; vertex < vertices; ++vertex)
    narrow[vertex] = trees[vertex] != boost::white_color;  // the sink's tree
  return narrow;
}

}  // namespace halfwise
