#include "graph/inline_functions.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "base/error.h"
#include "base/limits.h"
#include "onnx.pb.h"

namespace halfwise {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

/// Rewrites a copy of a function's body for one call.
class Call {
 public:
  Call(const onnx::NodeProto& call, const onnx::FunctionProto& function, std::string prefix)
      : prefix_(std::move(prefix)) {
    for (int i = 0; i < function.input_size(); ++i)
      names_[function.input(i)] = i < call.input_size() ? call.input(i) : "";
    for (int i = 0; i < std::min(function.output_size(), call.output_size()); ++i) {
      if (!call.output(i).empty()) names_[function.output(i)] = call.output(i);
    }
    for (const auto& attribute : function.attribute_proto()) attributes_[attribute.name()] = &attribute;
    for (const auto& attribute : call.attribute()) attributes_[attribute.name()] = &attribute;
  }

  void bind(Nodes& nodes) const {
    for (onnx::NodeProto& node : nodes) {
      if (!node.name().empty()) node.set_name(prefix_ + node.name());
      for (std::string& name : *node.mutable_input()) rename(name);
      for (std::string& name : *node.mutable_output()) rename(name);
      google::protobuf::RepeatedPtrField<onnx::AttributeProto> given;
      given.Swap(node.mutable_attribute());
      for (onnx::AttributeProto& attribute : given) {
        if (attribute.ref_attr_name().empty()) {
          if (attribute.has_g()) bind(*attribute.mutable_g());
          *node.add_attribute() = std::move(attribute);
        } else if (const auto found = attributes_.find(attribute.ref_attr_name()); found != attributes_.end()) {
          (*node.add_attribute() = *found->second).set_name(attribute.name());
        }
      }
    }
  }

 private:
  void bind(onnx::GraphProto& graph) const {
    for (auto& input : *graph.mutable_input()) rename(*input.mutable_name());
    for (auto& output : *graph.mutable_output()) rename(*output.mutable_name());
    for (auto& weight : *graph.mutable_initializer()) rename(*weight.mutable_name());
    bind(*graph.mutable_node());
  }

  void rename(std::string& name) const {
    if (name.empty()) return;
    const auto found = names_.find(name);
    name = found != names_.end() ? found->second : prefix_ + name;
  }

  std::string prefix_;
  std::map<std::string, std::string> names_;
  std::map<std::string, const onnx::AttributeProto*> attributes_;
};

class Inliner {
 public:
  explicit Inliner(const onnx::ModelProto& model) {
    for (const auto& function : model.functions()) {
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
  }

  void expand(Nodes& nodes, int depth) {
    if (depth > kDeepestNesting) throw endless();
    Nodes given;
    given.Swap(&nodes);
    for (onnx::NodeProto& node : given) {
      const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
      if (found == functions_.end()) {
        for (auto& attribute : *node.mutable_attribute()) {
          if (attribute.has_g()) expand(*attribute.mutable_g()->mutable_node(), depth + 1);
        }
        *nodes.Add() = std::move(node);
        continue;
      }
      count(*found->second, node);
      Nodes body = found->second->node();
      Call(node, *found->second, fmt::format("{}#{}/", node.name().empty() ? node.op_type() : node.name(), ++calls_))
          .bind(body);
      expand(body, depth + 1);
      for (onnx::NodeProto& inner : body) *nodes.Add() = std::move(inner);
    }
  }

 private:
  static InputError endless() {
    return InputError(
        "the model's functions call each other without end, or expand too far; export the model without functions");
  }

  /// Each node of the body may take a copy of the call's attributes and names.
  void count(const onnx::FunctionProto& function, const onnx::NodeProto& call) {
    constexpr size_t kMostBytes = size_t{2} << 30;
    constexpr size_t kNodeBytes = 1024;
    nodes_ += function.node_size() + 1;
    bytes_ += function.ByteSizeLong() + function.node_size() * call.ByteSizeLong();
    if (nodes_ > kMostInlinedNodes || bytes_ > kMostBytes) throw endless();
    require_memory(bytes_ + nodes_ * kNodeBytes, 1, "the model, with its functions expanded,");
  }

  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*> functions_;
  int calls_ = 0;
  int64_t nodes_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

void inline_functions(onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  Inliner(model).expand(*model.mutable_graph()->mutable_node(), 0);
  for (const auto& function : model.functions()) {
    for (const auto& needed : function.opset_import()) {
      const auto same_domain = [&](const auto& opset) { return opset.domain() == needed.domain(); };
      if (std::ranges::none_of(model.opset_import(), same_domain)) *model.add_opset_import() = needed;
    }
  }
  model.clear_functions();
}

}  // namespace halfwise
