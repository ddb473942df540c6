#pragma once

#include <string>
#include <unordered_map>

#include "base/error.h"
#include "graph/graph.h"

namespace halfwise {

/// A tensor has one float type where another is needed, as converters leave them.
struct TypeClash : InputError {
  TypeClash(const InputError& error, std::string reader_id, std::string clashing, DType type)
      : InputError("{}; `halfwise fix` mends that", error.what()),
        finding(error.what()),
        reader(std::move(reader_id)),
        tensor(std::move(clashing)),
        wanted(type) {}

  std::string finding;
  std::string reader;  // a node's id; empty where the tensor is a graph's output
  std::string tensor;
  DType wanted;
};

/// No runtime here has a node's operator.
struct UnknownOperator : InputError {
  UnknownOperator(const InputError& error, std::string id) : InputError(error), node(std::move(id)) {}

  std::string node;
};

/// The element type of every tensor, by name. kUndefined for a type that halfwise does not have.
using Types = std::unordered_map<std::string, DType>;

/// Derives the types from the inputs, weights and attributes alone.
/// Throws InputError if a node breaks its operator's rules on types or on the number of inputs.
Types infer_types(const Model& model);

/// The attribute by which `node` chooses its output's type, as Cast's "to" does; empty if it has none.
std::string_view type_attribute(const Node& node);

/// The input whose type an output takes if no attribute chooses one, where the schema does not tie the two.
std::optional<size_t> type_source(const Node& node);

}  // namespace halfwise
