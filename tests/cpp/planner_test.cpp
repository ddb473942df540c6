// The latency model, and the planner that spends an error on time.
#include "search/planner.h"

#include <gtest/gtest.h>

#include "search/baseline.h"
#include "small_network.h"

namespace halfwise {
namespace {

struct Planning {
  explicit Planning(const Model& model, const Target& target = {}, Constraints constraints = {})
      : session(small_session(model, 0.01, 4096)),
        retyper(model, model.graph, DType::kF16),
        sensitivities(measure_sensitivities(session, retyper, {}, 1)),
        latency(Baseline(session, target).latency_of(retyper.model())),
        planner(retyper, sensitivities, latency, std::move(constraints)) {}

  [[nodiscard]] const Node& node(const std::string& id) const {
    return *std::ranges::find(retyper.model().graph.nodes, id, &Node::id);
  }

  Session session;
  Retyper retyper;
  Sensitivities sensitivities;
  LatencyModel latency;
  Planner planner;
};

Model tanh_network() { return small_network({{"Tanh", {"h"}, {"t"}}}); }

TEST(LatencyModel, ChargesLessFor16BitsAndMoreOnASlowerGpu) {
  const Planning fast(tanh_network(), Target("", "h100"));
  const Planning slow(tanh_network(), Target("", "t4"));
  for (const char* id : {"h", "t", "y"}) {
    EXPECT_LT(fast.latency.node_seconds(fast.node(id), true), fast.latency.node_seconds(fast.node(id), false)) << id;
    EXPECT_GT(slow.latency.node_seconds(slow.node(id), true), 2 * fast.latency.node_seconds(fast.node(id), true)) << id;
  }
  EXPECT_GT(fast.latency.split_seconds(fast.node("h"), 0), fast.latency.node_seconds(fast.node("h"), true));
}

TEST(LatencyModel, ACastCostsMoreWhereItBreaksAnEpilogue) {
  const Planning planning(tanh_network());
  EXPECT_GT(planning.latency.cast_seconds("h"), planning.latency.cast_seconds("t"));
}

TEST(Planner, TradesTimeForErrorAndKeepsToTheBudget) {
  const Planning planning(tanh_network(), Target("", "t4"));
  const Planner& planner = planning.planner;
  EXPECT_EQ(planner.plan_of(planner.fastest()).size(), 3);
  EXPECT_TRUE(planner.plan_of(planner.safest()).empty());
  double seconds = planner.safest().seconds;
  for (const double share : {1e-6, 0.01, 0.3, 0.7, 1.0}) {
    const Candidate candidate = planner.within(share * planner.fastest().error);
    EXPECT_LE(candidate.error, share * planner.fastest().error);
    EXPECT_LE(candidate.seconds, seconds);
    seconds = candidate.seconds;
  }
  EXPECT_DOUBLE_EQ(seconds, planner.fastest().seconds);
}

TEST(Planner, GivesAPlanTheTimeOfItsTypedGraph) {
  const Target target("onnxruntime", "");
  Planning planning(tanh_network(), target, {.force_narrow = {"h", "t"}});
  const Candidate candidate = planning.planner.safest();
  const Model typed = planning.retyper.apply(planning.planner.plan_of(candidate));
  const double seconds = Baseline(planning.session, target).latency_of(typed).model_seconds();
  EXPECT_NEAR(planning.planner.model_seconds(candidate), seconds, 0.02 * seconds);
}

TEST(Planner, NeverStoresATensorNearOverflowIn16Bits) {
  // "large" reaches about 50,000: it fits FP16, but not with room to double.
  const Model model = small_network({{"Mul", {"h", "k"}, {"large"}}, {"Div", {"large", "k"}, {"t"}}},
                                    {{"k", Tensor::scalar(9000, DType::kF32)}});
  const Planning careful(model, Target("", "t4"));
  EXPECT_FALSE(careful.planner.plan_of(careful.planner.fastest()).contains("large"));
  const Planning bold(model, Target("", "t4"), {.headroom = 1});
  EXPECT_TRUE(bold.planner.plan_of(bold.planner.fastest()).contains("large"));
}

TEST(Planner, ObeysConstraintsAtAnyBudget) {
  const Planning planning(tanh_network(), {}, {.keep_wide = {"t"}, .force_narrow = {"y"}});
  for (const Candidate& candidate : {planning.planner.fastest(), planning.planner.safest()}) {
    EXPECT_FALSE(planning.planner.plan_of(candidate).contains("t"));
    EXPECT_TRUE(planning.planner.plan_of(candidate).contains("y"));
  }
}

}  // namespace
}  // namespace halfwise
