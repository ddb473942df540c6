#include <google/protobuf/io/coded_stream.h>

#include <limits>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/limits.h"
#include "graph/inline_functions.h"
#include "graph/normalize.h"
#include "graph/onnx_file.h"
#include "graph/tensor_reader.h"
#include "onnx.pb.h"

namespace halfwise {
namespace {

constexpr int64_t kOldestOpset = 7;

std::string domain_of(const std::string& written) { return written == "ai.onnx" ? "" : written; }

Port read_port(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  Port port{.name = proto.name(), .dtype = dtype_from_onnx(type.elem_type()), .extras = proto.SerializeAsString()};
  if (proto.type().has_sequence_type() || proto.type().has_optional_type()) port.dtype = DType::kContainer;
  if (!type.has_shape()) return port;
  check_rank(type.shape().dim_size(), fmt::format("'{}'", port.name));
  port.shape.emplace();
  for (const auto& dim : type.shape().dim()) {
    const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;  // some exporters write -1 for "any"
    port.shape->push_back({fixed ? std::optional(dim.dim_value()) : std::nullopt, dim.dim_param()});
  }
  return port;
}

/// The value of a Constant node, whichever attribute holds it.
std::optional<Tensor> constant_value(const Node& node) {
  if (!node.is("Constant") || node.outputs.size() != 1 || node.attributes.size() != 1) return std::nullopt;
  const Attribute& value = node.attributes.begin()->second;
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  if (const auto* one = std::get_if<int64_t>(&value)) return Tensor::of_ints({*one}, {});
  if (const auto* one = std::get_if<float>(&value)) return Tensor::of_floats({*one}, {});
  if (const auto* many = std::get_if<Dims>(&value)) return Tensor::of_ints(*many, {std::ssize(*many)});
  if (const auto* many = std::get_if<std::vector<float>>(&value)) return Tensor::of_floats(*many, {std::ssize(*many)});
  return std::nullopt;
}

/// Moves what halfwise understands out of the protos, and keeps the rest of each as its `extras`.
class GraphReader {
 public:
  explicit GraphReader(TensorReader& tensors) : tensors_(tensors) {}

  Graph read(onnx::GraphProto& proto) {
    Graph graph;
    graph.name = proto.name();
    for (auto& weight : *proto.mutable_initializer()) graph.weights.push_back({weight.name(), tensors_.read(weight)});
    for (auto& weight : *proto.mutable_sparse_initializer()) {
      graph.weights.push_back({weight.values().name(), tensors_.read(weight)});
    }
    std::unordered_set<std::string> initialized;
    for (const Weight& weight : graph.weights) initialized.insert(weight.name);
    for (const auto& input : proto.input()) {
      if (!initialized.contains(input.name())) graph.inputs.push_back(read_port(input));
    }
    for (const auto& output : proto.output()) graph.outputs.push_back(read_port(output));
    for (auto& node_proto : *proto.mutable_node()) {
      Node node = read(node_proto);
      if (const std::optional<Tensor> value = constant_value(node)) {
        graph.weights.push_back({node.outputs[0], *value, node.name});
      } else {
        graph.nodes.push_back(std::move(node));
      }
    }
    onnx::GraphProto rest;  // value_info is left out: it is often stale, and any change of type would make it so
    rest.mutable_metadata_props()->Swap(proto.mutable_metadata_props());
    if (proto.has_doc_string()) rest.set_doc_string(proto.doc_string());
    graph.extras = rest.SerializeAsString();
    return graph;
  }

 private:
  Node read(onnx::NodeProto& proto) {
    Node node{.op = proto.op_type(),
              .inputs = {proto.input().begin(), proto.input().end()},
              .outputs = {proto.output().begin(), proto.output().end()},
              .name = proto.name(),
              .domain = domain_of(proto.domain())};
    for (auto& attribute : *proto.mutable_attribute()) {
      const bool opaque = !node.domain.empty() && attribute.has_g();  // only the node's own runtime knows how it is run
      node.attributes.emplace(attribute.name(),
                              opaque ? OpaqueAttribute{attribute.SerializeAsString()} : read(attribute));
    }
    onnx::NodeProto rest;
    rest.mutable_metadata_props()->Swap(proto.mutable_metadata_props());
    if (proto.has_doc_string()) rest.set_doc_string(proto.doc_string());
    node.extras = rest.SerializeAsString();
    return node;
  }

  Attribute read(onnx::AttributeProto& proto) {
    using Kind = onnx::AttributeProto;
    switch (proto.type()) {
      case Kind::INT: return proto.i();
      case Kind::FLOAT: return proto.f();
      case Kind::STRING: return proto.s();
      case Kind::TENSOR: return tensors_.read(*proto.mutable_t());
      case Kind::SPARSE_TENSOR: return tensors_.read(*proto.mutable_sparse_tensor());
      case Kind::GRAPH: return std::make_shared<const Graph>(read(*proto.mutable_g()));
      case Kind::INTS: return Dims(proto.ints().begin(), proto.ints().end());
      case Kind::FLOATS: return std::vector<float>(proto.floats().begin(), proto.floats().end());
      case Kind::STRINGS: return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      default: return OpaqueAttribute{proto.SerializeAsString()};
    }
  }

  TensorReader& tensors_;
};

/// Whether only protobuf's limit on nesting keeps the bytes from being read.
bool nests_too_deep(std::string_view bytes) {
  constexpr int kDeeper = 1000;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(kDeeper);
  onnx::ModelProto proto;
  return proto.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage() && proto.has_graph();
}

/// What a file that is not ONNX seems to be, and what to do about it.
std::string_view diagnose(std::string_view bytes) {
  if (bytes.size() > std::numeric_limits<int>::max())
    return mistaken_kind(bytes).value_or("it is over protobuf's 2 GiB; export it with external data");
  return mistaken_kind(bytes).value_or(
      bytes.starts_with("PK")
          ? "it is an archive, such as a PyTorch checkpoint or an .npz file; export the model with torch.onnx.export"
          : "it is cut short or in another format; export or copy it again");
}

onnx::ModelProto parse(std::string_view bytes, const std::filesystem::path& path) {
  onnx::ModelProto proto;
  const bool may_parse = !bytes.empty() && bytes.size() <= std::numeric_limits<int>::max();
  if (may_parse) require_memory(bytes.size(), 1, fmt::format("'{}'", path.string()));
  const bool parsed = may_parse && proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  if (may_parse && !parsed && nests_too_deep(bytes))
    throw InputError(
        "'{}' nests subgraphs about {} deep or more, which protobuf does not read; export it with fewer levels of If "
        "and Loop",
        path.string(), kDeepestSubgraph);
  if (!parsed || !proto.has_graph() || proto.opset_import().empty()) {
    throw InputError("'{}' is not an ONNX model: {}", path.string(), diagnose(bytes));
  }
  return proto;
}

}  // namespace

NamedTensor load_tensor(const std::filesystem::path& path) {
  const MappedFile file = map_file(path, "the tensor");
  onnx::TensorProto proto;
  if (file.size > std::numeric_limits<int>::max() ||
      !proto.ParseFromArray(file.bytes.get(), static_cast<int>(file.size)) || proto.data_type() == 0)
    throw InputError(
        "'{}' is not an ONNX tensor: {}", path.string(),
        mistaken_kind(file.text()).value_or("it is cut short or in another format; write it with onnx.save_tensor"));
  std::string name = proto.name();
  return {std::move(name), TensorReader(path).read(proto)};
}

Model load_model(const std::filesystem::path& path) { return parse_model(map_file(path, "the model").text(), path); }

Model parse_model(std::string_view bytes, const std::filesystem::path& path) {
  onnx::ModelProto proto = parse(bytes, path);
  inline_functions(proto);
  Model model;
  model.ir_version = proto.ir_version();
  for (const auto& opset : proto.opset_import()) model.opsets[domain_of(opset.domain())] = opset.version();
  if (model.opsets.contains("") && model.opset() < kOldestOpset) {
    throw InputError("'{}' uses opset {}, and halfwise reads opset {} and later; raise it with onnx.version_converter",
                     path.string(), model.opset(), kOldestOpset);
  }
  TensorReader tensors(path);
  model.graph = GraphReader(tensors).read(*proto.mutable_graph());
  model.data_files = tensors.files();
  normalize(model.graph);
  proto.clear_graph();
  proto.clear_opset_import();
  proto.clear_training_info();
  model.extras = proto.SerializeAsString();
  return model;
}

}  // namespace halfwise
