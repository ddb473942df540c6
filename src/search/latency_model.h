#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/index.h"
#include "measure/sensitivity.h"
#include "targets/target.h"

namespace halfwise {

/// Seconds for each multiply-add on a real GPU, by the label of the node. Empty if there is no GPU to ask.
struct MeasuredRates {
  std::map<std::string, double> wide;
  std::map<std::string, double> half;
  /// Those times include the start of a kernel, so a kernel that a plan adds costs this much, over all samples.
  double launch = 0;
  std::map<std::string, double> quantized = {};
};

/// GPU time for the samples. A node takes the time to move its bytes and to do its multiply-adds, unless it has
/// been measured. Launch overhead is left out, since it is the same in either precision.
///
/// Runtimes make one kernel of a product and the pointwise nodes after it, of a run of pointwise nodes, and of an
/// attention block. A tensor inside such a kernel costs little, and a Cast there breaks the first and the last kind.
class LatencyModel {
 public:
  LatencyModel(const Graph& graph, const Sensitivities& sensitivities, const Target& target, MeasuredRates rates);

  [[nodiscard]] double node_seconds(const Node& node, bool half) const;
  [[nodiscard]] double cast_seconds(const std::string& tensor) const;
  /// What it adds to a 16-bit product to have an FP32 result, or to split one factor.
  [[nodiscard]] double wide_result_seconds(const Node& product) const;
  [[nodiscard]] double split_seconds(const Node& product, size_t factor) const;

  /// What a 16-bit node saves by reading that input, and any weights, in 8 bits.
  [[nodiscard]] double quantized_saving(const Node& node, size_t input) const;
  /// What it takes to write a tensor's codes, and what is saved if nothing else of it is written.
  [[nodiscard]] double quantize_seconds(const std::string& tensor) const;
  [[nodiscard]] double unwritten_saving(const std::string& tensor) const;

  /// Nodes that take `seconds` longer unless all of them are 16-bit.
  struct Block {
    std::vector<const Node*> nodes;
    double seconds = 0;
  };
  [[nodiscard]] const std::vector<Block>& blocks() const { return blocks_; }

 private:
  /// Where a tensor lies.
  enum class Place : uint8_t { kBetweenKernels, kBesidePointwise, kAmongPointwise, kInEpilogue, kInAttention };

  [[nodiscard]] const NodeSensitivity* work_of(const Node* node) const;
  [[nodiscard]] bool is_pointwise(const Node* node) const;
  [[nodiscard]] bool is_matmul_or_conv(const Node* node) const;
  [[nodiscard]] double elements(const std::string& tensor) const;
  [[nodiscard]] Place place_of(const std::string& tensor) const;
  [[nodiscard]] double byte_seconds(double bytes) const { return bytes / gpu_.bytes_per_second; }
  [[nodiscard]] double estimated_seconds(const Node& node, bool half) const;
  void place(const Node& writer);
  void find_attention(const Node& softmax);

  GraphIndex graph_;
  const Sensitivities& sensitivities_;
  const Gpu& gpu_;
  double unfused_share_;
  MeasuredRates rates_;
  std::unordered_map<std::string, Place> places_;
  std::unordered_map<std::string, int> epilogue_depths_;
  std::vector<Block> blocks_;
};

}  // namespace halfwise
