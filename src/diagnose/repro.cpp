#include "diagnose/repro.h"

namespace halfwise {
namespace {

/// Some nodes of the main graph as a model of their own, and inputs for it.
struct Part {
  Model model;
  std::vector<Tensor> inputs;

  [[nodiscard]] std::vector<NamedTensor> named_inputs() const {
    std::vector<NamedTensor> named;
    for (size_t index = 0; index < inputs.size(); ++index)
      named.push_back({model.graph.inputs[index].name, inputs[index]});
    return named;
  }
};

std::vector<Axis> fixed(const Dims& shape) {
  std::vector<Axis> axes;
  for (const int64_t size : shape) axes.push_back({size, ""});
  return axes;
}

Tensor first_half(const Tensor& tensor, size_t axis) {
  Dims shape = tensor.shape();
  shape[axis] = (shape[axis] + 1) / 2;
  return tensor.tiled(shape);
}

class Shrinker {
 public:
  Shrinker(const Session& session, const PlannedModel& planned, const Sample& sample, const UserCheck* check)
      : session_(session), check_(check), planned_(planned), model_(planned.retyper.model()), sample_(sample) {}

  /// Grows a part from the cause, first downstream and then upstream, until it shows; then halves its inputs.
  Part run(const Cause& cause) {
    const std::vector<Node>& nodes = model_.graph.nodes;
    const auto touches = [&](const Node& node) {
      bool found = node.id() == cause.tensor || std::ranges::count(node.reads(), cause.tensor) > 0;
      for (const Graph* nested : node.subgraphs())
        for_each_node(*nested, [&](const Node& inner) {
          found = found || inner.id() == cause.tensor || cause.widen.contains(inner.id());
        });
      return found;
    };
    std::set<size_t> chosen;
    for (size_t index = 0; index < nodes.size() && chosen.empty(); ++index) {
      if (touches(nodes[index])) chosen.insert(index);
    }
    Part part = cut(chosen);
    for (size_t step = 1; !shows(part) && grow(chosen, 1 + step / 8); ++step) part = cut(chosen);
    return halved(std::move(part));
  }

  /// Bisects for the first node at which the check fails, and then for the last from which it still does.
  Part run() {
    const auto between = [this](size_t begin, size_t end) {
      std::set<size_t> chosen;
      while (begin < end) chosen.insert(begin++);
      return cut(chosen);
    };
    size_t begin = 0;
    size_t end = model_.graph.nodes.size();
    if (!shows(between(begin, end)))
      throw InputError(
          "the --check command passes on the whole model, so there is nothing to shrink; it must fail where the fault "
          "shows");
    for (size_t passing = 0; passing + 1 < end;) {
      const size_t middle = (passing + end) / 2;
      (shows(between(0, middle)) ? end : passing) = middle;
    }
    for (size_t passing = end; begin + 1 < passing;) {
      const size_t middle = (begin + passing) / 2;
      (shows(between(middle, end)) ? begin : passing) = middle;
    }
    return halved(between(begin, end));
  }

  [[nodiscard]] Part halved(Part part) const {
    for (size_t input = 0; input < part.inputs.size(); ++input) {
      for (size_t axis = 0; axis < part.inputs[input].shape().size(); ++axis) {
        while (part.inputs[input].shape()[axis] > 1 && halve(part, part.inputs[input].shape()[axis], axis)) {
        }
      }
    }
    return part;
  }

  [[nodiscard]] Model narrow(const Model& model) const {
    return Retyper(model, model.graph, planned_.retyper.half()).apply(planned_.plan);
  }

  /// Gives the ports the shapes that they have on these inputs, as ONNX's checker wants.
  void declare_shapes(Part& part) const {
    const std::vector<Tensor> outputs =
        Runner(part.model, session_.devices(), session_.devices().cpu()).run(part.inputs);
    for (size_t index = 0; index < outputs.size(); ++index)
      part.model.graph.outputs[index].shape = fixed(outputs[index].shape());
    for (size_t index = 0; index < part.inputs.size(); ++index)
      part.model.graph.inputs[index].shape = fixed(part.inputs[index].shape());
  }

 private:
  /// Adds up to `count` of the next readers or, once there are none, of the nearest writers. False if all are in.
  bool grow(std::set<size_t>& chosen, size_t count) const {
    const std::vector<Node>& nodes = model_.graph.nodes;
    const size_t before = chosen.size();
    std::set<std::string> written;
    std::set<std::string> read;
    for (size_t index = 0; index < nodes.size(); ++index) {
      const std::vector<std::string> reads = nodes[index].reads();
      const bool follows = std::ranges::any_of(reads, [&](const std::string& name) { return written.contains(name); });
      if (follows && chosen.size() < before + count) chosen.insert(index);
      if (!chosen.contains(index)) continue;
      written.insert(nodes[index].outputs.begin(), nodes[index].outputs.end());
      read.insert(reads.begin(), reads.end());
    }
    const bool upstream = chosen.size() == before;
    for (size_t index = nodes.size(); upstream && index-- > 0 && chosen.size() < before + count;) {
      if (std::ranges::any_of(nodes[index].outputs, [&](const std::string& name) { return read.contains(name); }))
        chosen.insert(index);
    }
    return chosen.size() > before;
  }

  [[nodiscard]] Part cut(const std::set<size_t>& chosen) const {
    const Types& types = planned_.retyper.types();
    Part part{
        {{.name = "repro", .inputs = {}, .outputs = {}, .weights = model_.graph.weights, .nodes = {}, .extras = {}},
         model_.opsets,
         model_.ir_version,
         {}},
        {}};
    Graph& graph = part.model.graph;
    std::set<std::string> defined;
    std::set<std::string> read;
    for (const Weight& weight : graph.weights) defined.insert(weight.name);
    for (const size_t index : chosen) {
      const Node& node = graph.nodes.emplace_back(model_.graph.nodes[index]);
      for (const std::string& name : node.reads()) {
        read.insert(name);
        if (defined.insert(name).second) graph.inputs.push_back({name, types.at(name)});
      }
      defined.insert(node.outputs.begin(), node.outputs.end());
    }
    for (const Node& node : graph.nodes) {
      for (const std::string& name : node.outputs) {
        if (!name.empty() && !read.contains(name)) graph.outputs.push_back({name, types.at(name)});
      }
    }
    remove_unused(graph);
    Model source = model_;
    source.graph.outputs = graph.inputs;
    part.inputs = Runner(std::move(source), session_.devices(), session_.devices().cpu()).run(sample_.inputs);
    return part;
  }

  [[nodiscard]] bool fails_check(Part part) const {
    try {
      declare_shapes(part);
    } catch (const InputError&) {
      return false;  // a halved input that no longer fits
    }
    return !check_->passes(narrow(part.model), part.named_inputs());
  }

  /// Whether the part errs by far more than a few roundings would: at the model's own outputs, by the tolerance.
  [[nodiscard]] bool shows(const Part& part) const {
    constexpr double kGross = 0.02;  // of an output's range
    if (check_ != nullptr) return fails_check(part);
    try {
      const std::vector<Tensor> wanted =
          Runner(part.model, session_.devices(), session_.devices().cpu()).run(part.inputs);
      const std::vector<Tensor> got =
          Runner(narrow(part.model), session_.devices(), session_.devices().chosen(), planned_.numerics)
              .run(part.inputs);
      for (size_t index = 0; index < got.size(); ++index) {
        OutputError error{"", {}};
        error.add("", got[index], wanted[index]);
        const auto& outputs = model_.graph.outputs;
        const auto final = std::ranges::find(outputs, part.model.graph.outputs[index].name, &Port::name);
        const bool has_limit = final != outputs.end() && !session_.criteria().atol.empty();
        const double limit =
            has_limit ? session_.judge().tolerance(final - outputs.begin()).atol : kGross * error.largest_reference;
        if (error.reference_nans == 0 && (!error.passing_atol() || error.largest > limit)) return true;
      }
    } catch (const InputError&) {
      return false;  // a halved input that no longer fits
    }
    return false;
  }

  /// Halves `axis` of every input that has `size` there, if the part then still shows the fault.
  bool halve(Part& part, int64_t size, size_t axis) const {
    Part smaller = part;
    for (Tensor& input : smaller.inputs) {
      if (axis < input.shape().size() && input.shape()[axis] == size) input = first_half(input, axis);
    }
    if (!shows(smaller)) return false;
    part = std::move(smaller);
    return true;
  }

  const Session& session_;
  const UserCheck* check_;  // may be null
  const PlannedModel& planned_;
  const Model& model_;
  const Sample& sample_;
};

Repro finish(const Shrinker& shrinker, Part part) {
  shrinker.declare_shapes(part);
  return {part.model, shrinker.narrow(part.model), part.named_inputs()};
}

}  // namespace

Repro shrink(const Session& session, const PlannedModel& planned, const Cause& cause, const Sample& sample) {
  session.monitor.step("shrinking the model");
  Shrinker shrinker(session, planned, sample, nullptr);
  return finish(shrinker, shrinker.run(cause));
}

Repro shrink(const Session& session, const PlannedModel& planned, const UserCheck& check, const Sample& sample) {
  session.monitor.step("shrinking the model under the --check command");
  Shrinker shrinker(session, planned, sample, &check);
  return finish(shrinker, shrinker.run());
}

}  // namespace halfwise
