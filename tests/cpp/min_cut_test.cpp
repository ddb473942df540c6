#include "search/min_cut.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <limits>

namespace halfwise {
namespace {

struct Charge {
  int narrow;
  int wide;
  double cost;
};

double cost_of(const std::vector<Charge>& charges, const std::vector<bool>& narrow) {
  double total = 0;
  for (const Charge& charge : charges) total += narrow[charge.narrow] && !narrow[charge.wide] ? charge.cost : 0;
  return total;
}

TEST(MinCut, EqualsBruteForce) {
  constexpr int kVertices = 9;
  const auto property = [] {
    std::vector<Charge> charges(*rc::gen::inRange(0, 40));
    for (Charge& charge : charges) {
      const auto vertex = rc::gen::resize(100, rc::gen::inRange(0, kVertices));
      charge = {*vertex, *vertex, static_cast<double>(*rc::gen::inRange(0, 20))};
      if (charge.narrow != MinCut::kNarrow && charge.cost == 1) charge.cost = std::numeric_limits<double>::infinity();
    }
    double least = std::numeric_limits<double>::infinity();
    for (unsigned labels = 1; labels < 1U << kVertices; labels += 4) {  // vertex 0 narrow, vertex 1 wide
      std::vector<bool> narrow(kVertices);
      for (int vertex = 0; vertex < kVertices; ++vertex) narrow[vertex] = ((labels >> vertex) & 1U) != 0;
      least = std::min(least, cost_of(charges, narrow));
    }
    std::vector<MinCut::Edge> edges;
    std::vector<double> costs;
    for (const auto& [narrow, wide, cost] : charges) {
      edges.push_back({narrow, wide});
      costs.push_back(cost);
    }
    MinCut cut(kVertices, edges);
    cut.solve(std::vector<double>(costs.size(), 1));  // must leave nothing behind
    const std::vector<bool> found = cut.solve(costs);
    RC_ASSERT(found[MinCut::kNarrow] && !found[MinCut::kWide]);
    RC_ASSERT(cost_of(charges, found) == least);
  };
  rc::detail::TestParams seeded;
  seeded.maxSuccess = 300;
  const rc::detail::TestResult result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), seeded);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << rc::toString(result);
}

}  // namespace
}  // namespace halfwise
