#include "measure/unbounded_values.h"

#include "measure/ranges.h"
#include "rewrite/repair/graph_editor.h"
#include "samples/resized_sample.h"

namespace halfwise {
namespace {

/// The ranges of a model's tensors at two sizes.
class Growth {
 public:
  Growth(const Session& session, const Model& model) {
    const Sample sample =
        std::ranges::min(session.samples(), {}, [](const Sample& each) { return size_in_bytes(each.inputs); });
    const std::vector<Sample> ways = larger_samples(sample, model.graph.inputs, true);
    before_ = measure_ranges(session, model, {sample});
    is_unknown_ = !ways.empty();
    for (auto larger = ways.begin(); larger != ways.end() && is_unknown_; ++larger) {
      try {
        after_ = measure_ranges(session, model, {*larger});
        is_unknown_ = false;
      } catch (const InputError&) {
        continue;  // it cannot take that size
      }
    }
  }

  /// The model has dynamic axes, and runs at no other size that was tried.
  [[nodiscard]] bool is_unknown() const { return is_unknown_; }

  /// With at least about the root of the size.
  [[nodiscard]] bool grows(const std::string& tensor, double least = 1.3) const {
    return has(tensor) && after_.at(tensor).largest > least * before_.at(tensor).largest;
  }

  [[nodiscard]] Dims shape_of(const std::string& tensor) const {
    return before_.contains(tensor) ? before_.at(tensor).shape : Dims();
  }

  /// How many times as many elements it has.
  [[nodiscard]] double size_ratio(const std::string& tensor) const {
    return has(tensor) ? after_.at(tensor).elements / std::max(before_.at(tensor).elements, 1.0) : 1;
  }

 private:
  [[nodiscard]] bool has(const std::string& tensor) const {
    return before_.contains(tensor) && after_.contains(tensor);
  }

  Ranges before_;
  Ranges after_;
  bool is_unknown_ = false;
};

/// Whether its result has a bound, whatever it reads.
bool is_bounding(const Node& node) {
  return node.op.ends_with("Normalization") || node.op.ends_with("Attention") ||
         node.is_any({"Sin", "Cos", "Tanh", "Sigmoid", "HardSigmoid", "Softmax", "Erf", "Sign", "Softsign", "Atan",
                      "LSTM", "GRU", "GridSample", "RoiAlign", "DeformConv", "Resize"});
}

/// Whether an input holds whole numbers that may be large, and not flags or pixels.
bool holds_counts(const Session& session, size_t input) {
  const DType type = session.model().graph.inputs[input].dtype;
  return !is_float(type) && size_of(type) >= 4 && std::ranges::any_of(session.samples(), [&](const Sample& sample) {
    const Dims values = sample.inputs[input].to_ints();
    return values.size() == 1 || std::ranges::any_of(values, [](int64_t value) { return value > 1; });
  });
}

class Tracer {
 public:
  Tracer(const Session& session, const Retyper& retyper) : types_(retyper.types()), growth_(session, retyper.model()) {
    const std::vector<Port>& inputs = retyper.model().graph.inputs;
    for (size_t input = 0; input < inputs.size(); ++input) {
      if (holds_counts(session, input)) kinds_[inputs[input].name] = Kind::kPosition;
    }
    const GraphIndex graph(retyper.model().graph);
    for (const Node* node : graph.nodes()) visit(*node);
  }

  UnboundedValues found;

 private:
  enum class Kind : uint8_t {
    kBounded,
    kSum,       // it needs FP32's range, until it no longer grows
    kPosition,  // it needs FP32's digits too, even once it is scaled to a fixed range
  };

  [[nodiscard]] Kind kind_of(const std::string& tensor) const {
    const auto known = kinds_.find(tensor);
    return known == kinds_.end() ? Kind::kBounded : known->second;
  }
  [[nodiscard]] bool is_fp32(const std::string& tensor) const {
    return !tensor.empty() && types_.at(tensor) == DType::kF32;
  }

  /// The widest kind among the node's operands of one sort, floats or whole numbers.
  [[nodiscard]] Kind read_by(const Node& node, bool floats) const {
    Kind kind = Kind::kBounded;
    for (const std::string& input : node.inputs) {
      if (is_fp32(input) == floats) kind = std::max(kind, kind_of(input));
    }
    for (const Graph* graph : node.subgraphs()) {
      for (const Port& output : graph->outputs) kind = std::max(kind, kind_of(output.name));
    }
    return kind;
  }

  [[nodiscard]] Kind of_whole_numbers(const Node& node, const std::string& output) const {
    if (types_.at(output) == DType::kBool || node.is_any({"Shape", "Size"})) return Kind::kBounded;
    const bool counts =
        node.is_any({"ArgMax", "ArgMin", "TopK", "NonZero", "NonMaxSuppression", "CumSum", "ReduceSum"});
    return counts ? Kind::kPosition : std::max(read_by(node, false), read_by(node, true));
  }

  /// Of a node whose float operands are all bounded.
  Kind at_source(const Node& node) {
    if (node.is_any({"Cast", "CastLike", "Range"})) {
      const bool is_number = node.is("Range") || (!is_fp32(node.inputs[0]) && size_of(types_.at(node.inputs[0])) >= 4);
      return is_number && (growth_.grows(node.id()) || read_by(node, false) != Kind::kBounded) ? Kind::kPosition
                                                                                               : Kind::kBounded;
    }
    if (node.inputs.empty()) return Kind::kBounded;
    const double before = growth_.size_ratio(node.inputs[0]);
    const bool has_more_terms = growth_.is_unknown() || before > growth_.size_ratio(node.id());
    if (has_more_terms && node.is_any({"ReduceMean", "GlobalAveragePool"})) found.means.insert(node.id());
    const bool is_sum = node.is("CumSum") ? growth_.is_unknown() || before > 1
                        : node.is_any({"ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2"})
                            ? has_more_terms
                            : is_growing_matmul(node);
    if (is_sum) found.sums.insert(node.id());
    return is_sum ? Kind::kSum : Kind::kBounded;
  }

  /// Repeating a sample doubles such a sum. Attention's weights sum to 1, so its sums stay as they are.
  [[nodiscard]] bool is_growing_matmul(const Node& node) const {
    constexpr double kNearlyTwice = 1.7;
    return node.is_any({"MatMul", "Gemm", "Einsum"}) && growth_.grows(node.id(), kNearlyTwice) &&
           growth_.size_ratio(node.inputs.front()) * growth_.size_ratio(node.inputs[node.inputs.size() > 1 ? 1 : 0]) >
               growth_.size_ratio(node.id());
  }

  /// Of a node that reads a number of the kind `read`.
  Kind passed_on(const Node& node, Kind read) {
    const bool was_growing = std::ranges::any_of(node.inputs, [&](const std::string& input) {
      return kind_of(input) != Kind::kBounded && growth_.grows(input);
    });
    // A layer only mixes features. But a matmul by a few numbers is an outer product, or a change of coordinates.
    if (is_matmul_or_conv(node) && !was_growing && !is_narrow_matmul(node)) return Kind::kBounded;
    found.readers.insert(node.id());
    if (is_bounding(node) || (node.is("Div") && kind_of(node.inputs[0]) == Kind::kBounded)) return Kind::kBounded;
    return was_growing && !growth_.grows(node.id()) && read == Kind::kSum ? Kind::kBounded : read;
  }

  [[nodiscard]] bool is_narrow_matmul(const Node& node) const {
    constexpr int64_t kMostTerms = 4;
    const Dims shape = growth_.shape_of(node.inputs[0]);
    return node.is("MatMul") && !shape.empty() && shape.back() <= kMostTerms;
  }

  void visit(const Node& node) {
    const Kind read = read_by(node, true);
    Kind result = Kind::kBounded;
    if (read != Kind::kBounded && !node.is_any({"Shape", "Size"})) {
      result = passed_on(node, read);
    } else if (is_fp32(node.id())) {
      result = at_source(node);
      if (result == Kind::kPosition) found.readers.insert(node.id());
    }
    for (const std::string& output : node.outputs) {
      if (!output.empty()) kinds_[output] = is_fp32(output) ? result : of_whole_numbers(node, output);
    }
  }

  const Types& types_;

  Growth growth_;
  std::unordered_map<std::string, Kind> kinds_;
};

}  // namespace

UnboundedValues find_unbounded_values(const Session& session, const Retyper& retyper) {
  return Tracer(session, retyper).found;
}

}  // namespace halfwise
