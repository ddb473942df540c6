#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "search/latency_model.h"
#include "search/min_cut.h"

namespace halfwise {

struct Constraints {
  /// How many times a tensor must be able to grow before it overflows.
  double headroom = 2;
  /// Nodes whose results are to stay FP32.
  std::set<std::string> keep_wide = {};
  /// Nodes that are to be 8-bit if they can, and else 16-bit, whatever that costs.
  std::set<std::string> force_narrow = {};
  /// Whether a 16-bit MatMul may have an FP32 result.
  bool wide_results = true;
};

struct Candidate {
  std::vector<bool> narrow;  // by vertex
  double seconds = 0;
  double price = 0;  // predicted squared error; see profile.h
};

/// Chooses the fastest plan for a price. For any rate of exchange, one minimum cut minimizes time + rate * price.
///
/// Nodes that did not run stay FP32, as does arithmetic on shapes and weights alone, and whatever touches a tensor
/// that comes within the headroom of overflow. Planners for one model and constraints have the same vertices.
class Planner {
 public:
  Planner(const Retyper& retyper, const Sensitivities& sensitivities, const LatencyModel& latency,
          Constraints constraints);

  [[nodiscard]] Candidate fastest() const;
  /// Everything in FP32 that may be.
  [[nodiscard]] Candidate safest() const;
  /// The fastest that it finds to cost at most `price`; failing that, the safest. `effort` bounds the work.
  [[nodiscard]] Candidate within(double price, int effort = 24) const;

  [[nodiscard]] Candidate evaluate(std::vector<bool> narrow) const;
  [[nodiscard]] Plan plan_of(const Candidate& candidate) const;

 private:
  struct Charge {
    MinCut::Edge when;
    double seconds;
    double price;
  };
  /// The vertices of a node. They differ only for a matrix product, where the result being narrow implies that both
  /// factors are, and either of those that the arithmetic is. A factor that is wide in narrow arithmetic is split.
  /// A third level is one more vertex: if `byte` is narrow, so is the result, and the operands are 8-bit.
  struct Choice {
    int arithmetic;
    std::array<int, 2> factors;
    int result;
    int byte = MinCut::kWide;
  };
  struct Reader {
    int vertex;
    Sensitivity price = {};
    DType half = DType::kUndefined;
    int byte = MinCut::kWide;
  };

  /// The vertices that write and read a tensor.
  struct Flow {
    int writer = MinCut::kWide;
    DType half = DType::kUndefined;
    bool writer_rounds = false;
    bool is_static = false;
    std::vector<Reader> readers;
  };
  /// Neighbours on the convex hull of time against price, on either side of a price.
  struct Bracket {
    Candidate over;
    Candidate under;
  };

  void charge(int narrow, int wide, double seconds, double price = 0);
  void reward(int narrow, double seconds);
  [[nodiscard]] bool overflows(const std::string& tensor, DType half) const;
  Choice choose_vertices(const Node& node);
  void add_node(const Node& node);
  void add_splits(const Node& node, const NodeSensitivity& work, const Choice& choice);
  void add_tensor(const std::string& name, const Flow& flow);
  int add_quantized(const Node& node, const NodeSensitivity& work, const Choice& choice);
  void add_codes(const std::string& name, const Flow& flow);
  void narrow_weight_views(Plan& plan) const;
  [[nodiscard]] Candidate cut(double rate, const std::vector<bool>& pinned) const;
  [[nodiscard]] Bracket bracket(double price, const std::vector<bool>& pinned) const;

  const Retyper& retyper_;
  const Sensitivities& sensitivities_;
  const LatencyModel& latency_;
  Constraints constraints_;
  double typical_price_ = 1;
  double rewards_ = 0;
  int vertices_ = 2;
  std::map<std::string, Choice> nodes_;
  std::map<std::string, Flow> flows_;
  std::vector<Charge> charges_;
  std::unique_ptr<MinCut> min_cut_;  // of the charges, and then of a pin for each vertex
};

}  // namespace halfwise
