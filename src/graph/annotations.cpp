#include "graph/annotations.h"

#include "onnx.pb.h"

namespace halfwise {
namespace {

void keep_type_only(Port& port) {
  onnx::ValueInfoProto proto;
  proto.ParseFromString(port.extras);
  proto.clear_doc_string();
  proto.clear_metadata_props();
  port.extras = proto.SerializeAsString();
}

void keep_value_only(OpaqueAttribute& attribute) {
  onnx::AttributeProto proto;
  proto.ParseFromString(attribute.bytes);
  proto.clear_doc_string();
  attribute.bytes = proto.SerializeAsString();
}

Graph bare_graph(Graph graph) {
  graph.extras.clear();
  std::ranges::for_each(graph.inputs, keep_type_only);
  std::ranges::for_each(graph.outputs, keep_type_only);
  for (Node& node : graph.nodes) {
    node.extras.clear();
    for (auto& [name, attribute] : node.attributes) {
      if (auto* opaque = std::get_if<OpaqueAttribute>(&attribute)) keep_value_only(*opaque);
    }
    rewrite_subgraphs(node, bare_graph);
  }
  return graph;
}

}  // namespace

Model without_annotations(Model model) {
  model.extras.clear();
  model.graph = bare_graph(std::move(model.graph));
  return model;
}

}  // namespace halfwise
