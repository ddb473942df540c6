// Changes to a model that leave it well-formed protobuf, which random bytes seldom do.
#include <array>
#include <cstring>
#include <limits>
#include <random>

#include "onnx.pb.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace {

class ModelMutator {
 public:
  explicit ModelMutator(unsigned seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }

  void change(onnx::GraphProto& graph) {
    const size_t kind = below(4);
    if (kind == 0 && graph.initializer_size() > 0) return change(any(*graph.mutable_initializer()));
    if (kind == 1 && graph.input_size() > 0)
      return change(*any(*graph.mutable_input()).mutable_type()->mutable_tensor_type());
    if (graph.node_size() > 0) change(any(*graph.mutable_node()));
  }

 private:
  template <class List>
  typename List::value_type& any(List& list) {
    return list[static_cast<int>(below(list.size()))];
  }

  int64_t integer() {
    using Limits = std::numeric_limits<int64_t>;
    constexpr std::array<int64_t, 8> kEdges = {
        Limits::min(), Limits::max(), int64_t{1} << 62, int64_t{1} << 32, -(int64_t{1} << 31), 1 << 16, 70, -70};
    return below(3) == 0 ? kEdges[below(kEdges.size())] : static_cast<int64_t>(below(10)) - 3;
  }

  float real() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kEdges = {Limits::quiet_NaN(), Limits::infinity(), -Limits::max(), Limits::denorm_min(),
                                   1e-9F};
    return below(2) == 0 ? kEdges[below(kEdges.size())] : static_cast<float>(integer());
  }

  void change(onnx::TypeProto::Tensor& type) {
    auto& dims = *type.mutable_shape()->mutable_dim();
    if (below(8) == 0) return type.set_elem_type(static_cast<int>(below(28)));
    if (!dims.empty() && below(4) == 0) return dims.RemoveLast();
    (dims.empty() || below(4) == 0 ? *dims.Add() : any(dims)).set_dim_value(integer());
  }

  void change(onnx::TensorProto& tensor) {
    std::string& bytes = *tensor.mutable_raw_data();
    const auto put = [&](auto value) {
      if (bytes.size() < sizeof value || below(4) == 0) {
        bytes.resize(below(6) * sizeof value);
        tensor.clear_dims();
        tensor.add_dims(static_cast<int64_t>(bytes.size() / sizeof value));
      }
      if (!bytes.empty()) std::memcpy(&bytes[below(bytes.size() / sizeof value) * sizeof value], &value, sizeof value);
    };
    if (tensor.data_type() == onnx::TensorProto::INT64) put(integer());
    if (tensor.data_type() == onnx::TensorProto::INT32) put(static_cast<int32_t>(integer()));
    if (tensor.data_type() == onnx::TensorProto::FLOAT) put(real());
  }

  void change(onnx::NodeProto& node) {
    if (node.attribute_size() > 0 && below(4) > 0) {
      if (below(8) == 0) return node.mutable_attribute()->RemoveLast();
      return change(any(*node.mutable_attribute()));
    }
    auto& names = below(4) == 0 ? *node.mutable_output() : *node.mutable_input();
    if (names.empty()) return;
    const std::string other = below(3) == 0 ? "" : any(names);
    if (below(4) == 0) return names.RemoveLast();
    (below(4) == 0 ? *names.Add() : any(names)) = other;
  }

  void change(onnx::AttributeProto& attribute) {
    if (attribute.has_g()) return change(*attribute.mutable_g());
    if (attribute.has_t()) return change(*attribute.mutable_t());
    if (attribute.has_i()) return attribute.set_i(integer());
    if (attribute.has_f()) return attribute.set_f(real());
    if (attribute.floats_size() > 0) any(*attribute.mutable_floats()) = real();
    if (attribute.ints_size() == 0) return;
    if (below(6) == 0) return attribute.mutable_ints()->RemoveLast();
    (below(6) == 0 ? *attribute.mutable_ints()->Add() : any(*attribute.mutable_ints())) = integer();
  }

  std::minstd_rand random_;
};

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  ModelMutator mutator(seed);
  onnx::ModelProto model;
  if (mutator.below(3) == 0 || !model.ParseFromArray(data, static_cast<int>(size)) || !model.has_graph())
    return LLVMFuzzerMutate(data, size, most);
  mutator.change(*model.mutable_graph());
  return model.ByteSizeLong() <= most && model.SerializeToArray(data, static_cast<int>(most)) ? model.ByteSizeLong()
                                                                                              : size;
}
