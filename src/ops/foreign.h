// Operators that halfwise lacks, and hands to another runtime.
#pragma once

#include <filesystem>

#include "ops/operators.h"

namespace halfwise {

/// Runs a model of one node on the CPU. Its inputs are named by their places, "0", "1" and so on.
class ForeignSession {
 public:
  virtual ~ForeignSession() = default;
  [[nodiscard]] virtual std::vector<DType> output_types() const = 0;
  /// May be called from any thread. Throws InputError with the runtime's own complaint.
  virtual std::vector<Tensor> run(std::span<const Tensor> inputs) = 0;
};

class ForeignRuntime {
 public:
  virtual ~ForeignRuntime() = default;
  /// Makes the operators of a user's library known, for the rest of the process's life.
  virtual void load_library(const std::filesystem::path& path) = 0;
  /// Throws InputError with the runtime's own complaint.
  virtual std::unique_ptr<ForeignSession> open(const std::string& onnx_bytes) = 0;
};

/// For the whole process, as the libraries that it loads are. It is never destroyed.
void set_foreign_runtime(ForeignRuntime* runtime);
bool has_foreign_runtime();
/// Throws InputError if there is no such runtime, or it cannot load the library.
void load_custom_operators(const std::filesystem::path& library);

/// Whether halfwise has no lowering for the node.
bool is_foreign(const Node& node, int64_t opset);
/// The types of the model's foreign nodes, sorted.
std::vector<std::string> foreign_operators(const Model& model);

/// The type of each output, given those of the inputs. Throws InputError if the runtime does not take the node.
std::vector<DType> foreign_types(const Node& node, const Model& model, const std::vector<DType>& inputs);

Values lower_foreign(const Call& call);

}  // namespace halfwise
