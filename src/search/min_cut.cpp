#include "search/min_cut.h"

#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/boykov_kolmogorov_max_flow.hpp>
#include <cmath>
#include <cstdint>

namespace halfwise {
namespace {

using Traits = boost::adjacency_list_traits<boost::vecS, boost::vecS, boost::directedS>;

struct Arc {
  int64_t capacity = 0;
  int64_t residual = 0;
  Traits::edge_descriptor reverse = {};
};

using Network = boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS, boost::no_property, Arc>;

}  // namespace

std::vector<bool> MinCut::solve(int vertices, const std::vector<Charge>& charges) {
  // Whole numbers make the flow exact. No cut costs more than labelling everything wide, which sets the scale.
  constexpr double kAllWide = 0x1p40;
  double all_wide = 0;
  for (const Charge& charge : charges) all_wide += charge.narrow == kNarrow ? charge.cost : 0;
  const double scale = all_wide > 0 ? kAllWide / all_wide : 1;

  Network network(vertices);
  for (const auto& [narrow, wide, cost] : charges) {
    if (cost <= 0 || narrow == wide) continue;
    const auto forward = add_edge(narrow, wide, network).first;
    const auto backward = add_edge(wide, narrow, network).first;
    network[forward] = {std::llround(std::ceil(std::min(cost * scale, 2 * kAllWide))), 0, backward};
    network[backward].reverse = forward;
  }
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
