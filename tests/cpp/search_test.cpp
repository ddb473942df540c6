#include "search/search.h"

#include <gtest/gtest.h>

#include "small_network.h"

namespace halfwise {
namespace {

/// A runtime with a fault that no sensitivity foresees: its 16-bit Tanh is a Sigmoid.
class FaultyExecutor final : public Executor {
 public:
  explicit FaultyExecutor(const Session& session) : honest_(session.executor()) {}

  [[nodiscard]] ExecutorInfo info() const override { return honest_.info(); }
  [[nodiscard]] std::unique_ptr<LoadedModel> load(Model model) const override {
    const Types types = infer_types(model);
    for (Node& node : model.graph.nodes) {
      if (node.is("Tanh") && is_half(types.at(node.id()))) node.op = "Sigmoid";
    }
    return honest_.load(std::move(model));
  }

 private:
  BackendExecutor honest_;
};

struct Searching {
  explicit Searching(double atol) : session(small_session(model, atol, 2048)) {}

  Search search(const Executor& executor) {
    return {session, executor, retyper, {.target = Target("", "t4"), .margin = {.distinct_samples = 6}}};
  }

  Model model = small_network({{"Tanh", {"h"}, {"t"}}});
  Retyper retyper{model, model.graph, DType::kF16};
  Session session;
};

TEST(Search, TakesOneTrialWhereTheFastestPlanPasses) {
  Searching searching(0.1);
  const BackendExecutor executor = searching.session.executor();
  Search search = searching.search(executor);
  EXPECT_EQ(search.run().plan, searching.retyper.plain_plan());
  EXPECT_EQ(search.trials(), 1);
}

TEST(Search, KeepsTheMarginWherePlainPrecisionFails) {
  Searching searching(1e-3);
  const BackendExecutor executor = searching.session.executor();
  ASSERT_FALSE(
      searching.session.evaluate(searching.retyper.apply(searching.retyper.plain_plan()), executor, {}).passed());
  Search search = searching.search(executor);
  const Found found = search.run();
  EXPECT_FALSE(found.plan.empty());
  const Verdict again = searching.session.evaluate(searching.retyper.apply(found.plan), executor, {});
  EXPECT_LE(again.error_over_limit() * search.margin(), 1);
  EXPECT_GE(search.margin(), 1.3);
}

TEST(Search, BelievesItsExecutorOverItsSensitivities) {
  Searching searching(0.1);
  const FaultyExecutor executor(searching.session);
  const Found found = searching.search(executor).run();
  EXPECT_TRUE(found.verdict.passed());
  EXPECT_FALSE(found.plan.contains("t"));
}

TEST(Search, EachSaferPlanHasLessErrorAndTheLastIsFp32) {
  Searching searching(0.1);
  const BackendExecutor executor = searching.session.executor();
  Search search = searching.search(executor);
  Found last = search.run();
  while (const std::optional<Found> safer = search.safer()) {
    EXPECT_LT(safer->verdict.error_norm(), last.verdict.error_norm());
    last = *safer;
  }
  EXPECT_TRUE(last.plan.empty());
}

}  // namespace
}  // namespace halfwise
