// Runs the engines that `halfwise build` saves, on your own GPU buffers and streams.
//
// This header is the whole C++ interface. It needs C++17, and no header of CUDA's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

struct CUstream_st;  // what cudaStream_t and CUstream point to

#pragma GCC visibility push(default)
namespace halfwise {
inline namespace v1 {

/// What every function here throws. The message names the cause and the next step.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Shape = std::vector<std::int64_t>;

struct TensorInfo {
  std::string name;
  std::string type;  // NumPy's name: "float32", "int64", "bool"
  std::size_t element_bytes = 0;
  Shape min_shape;  // of an input; empty for an output, whose shape a Context tells
  Shape opt_shape;
  Shape max_shape;
};

/// The weights and kernels, on the GPU that is current when it is made. Copies share them. Any thread may use it.
class Engine {
 public:
  /// Takes as long as `halfwise build` if the file was built on another kind of GPU, or by another release.
  explicit Engine(const std::string& path);

  [[nodiscard]] const std::vector<TensorInfo>& inputs() const;
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const;

 private:
  friend class Context;
  struct State;
  std::shared_ptr<State> state_;
};

/// The working memory for one run at a time. Give each thread, or each stream, its own. It keeps its engine alive.
class Context {
 public:
  /// The input shapes are at first the engine's opt_shape.
  explicit Context(const Engine& engine);
  ~Context();
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;

  /// One shape for each input, in their order.
  void set_input_shapes(const std::vector<Shape>& shapes);
  /// For the current input shapes.
  [[nodiscard]] const std::vector<Shape>& output_shapes() const;

  /// Queues one run, and does not wait for it. Each buffer is dense and row-major, is on the GPU, starts on a multiple
  /// of 256 bytes, and overlaps no output. The first run with given shapes and addresses records a CUDA graph; later
  /// ones only launch it. CUDA forbids cudaDeviceSynchronize, in any thread, while a graph is recorded.
  void enqueue(const std::vector<const void*>& inputs, const std::vector<void*>& outputs, CUstream_st* stream);
  /// Waits for the stream. Throws if a run since the last call met an index out of range, and so left wrong outputs.
  void synchronize(CUstream_st* stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace v1
}  // namespace halfwise
#pragma GCC visibility pop
