#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "explain/profile.h"
#include "search/min_cut.h"
#include "search/roofline.h"

namespace halfwise {

struct Candidate {
  Plan plan;
  double seconds = 0;  // estimated GPU time for the samples
  double price = 0;    // predicted squared error; see profile.h
};

/// Chooses plans that minimize time + rate * price. A higher rate buys less error with more time.
///
/// Nodes that did not run stay FP32, as does arithmetic on shapes and weights alone, and whatever touches a tensor
/// that comes within `headroom` times of overflow.
class Planner {
 public:
  Planner(const Retyper& retyper, const Profile& profile, double headroom, const std::set<std::string>& keep_wide);

  [[nodiscard]] Candidate plan_at(double rate) const;
  /// Everything in FP32.
  [[nodiscard]] Candidate wide() const;
  /// The distinct plans that rates give, from the fastest to wide().
  [[nodiscard]] std::vector<Candidate> ladder() const;

 private:
  struct Charge {
    int narrow;
    int wide;
    double seconds;
    double price;
  };
  /// The vertices of a node. They differ only for a matrix product; see Width.
  struct Choice {
    std::string id;
    int arithmetic;
    int operands;
    int result;
  };
  struct Reader {
    int vertex;
    Price price;
  };
  /// The vertices that write and read a tensor.
  struct Flow {
    int writer = MinCut::kWide;
    bool writer_rounds = false;
    bool is_static = false;
    std::vector<Reader> readers;
  };

  void add_node(const Node& node, bool keep_wide);
  void add_product(const Node& node, const NodeProfile& work, const Choice& choice);
  void add_tensor(const TensorProfile& tensor, const Flow& flow);
  [[nodiscard]] Candidate evaluate(std::vector<bool> narrow) const;
  void narrow_weight_views(Plan& plan) const;

  const Retyper& retyper_;
  const Profile& profile_;
  double headroom_;
  Roofline roofline_;
  double typical_price_ = 1;
  int vertices_ = 2;
  std::vector<Choice> nodes_;
  std::unordered_map<std::string, Flow> flows_;
  std::vector<Charge> charges_;
};

}  // namespace halfwise
