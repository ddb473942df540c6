// Runs one engine from four threads, each with its own context, stream and buffers.
#include <cuda_runtime_api.h>
#include <halfwise/engine.h>

#include <cstdio>
#include <future>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

size_t byte_count(const halfwise::TensorInfo& tensor, const halfwise::Shape& shape) {
  size_t bytes = tensor.element_bytes;
  for (const int64_t size : shape) bytes *= size;
  return bytes;
}

/// Returns the bytes of the first output.
std::vector<char> serve(const halfwise::Engine& engine) {
  halfwise::Context context(engine);  // at the engine's usual shapes; set_input_shapes picks others
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  std::vector<std::shared_ptr<void>> buffers;
  const auto zeros = [&](size_t bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes));
    check(cudaMemsetAsync(memory, 0, bytes, stream));
    return buffers.emplace_back(memory, cudaFree).get();
  };
  std::vector<const void*> inputs;
  std::vector<void*> outputs(engine.outputs().size());
  for (const halfwise::TensorInfo& input : engine.inputs()) inputs.push_back(zeros(byte_count(input, input.opt_shape)));
  for (size_t index = 0; index < outputs.size(); ++index)
    outputs[index] = zeros(byte_count(engine.outputs()[index], context.output_shapes()[index]));

  for (int run = 0; run < 100; ++run) context.enqueue(inputs, outputs, stream);

  std::vector<char> result(byte_count(engine.outputs()[0], context.output_shapes()[0]));
  check(cudaMemcpyAsync(result.data(), outputs[0], result.size(), cudaMemcpyDeviceToHost, stream));
  context.synchronize(stream);
  check(cudaStreamDestroy(stream));
  return result;
}

}  // namespace

int main(int count, char** words) try {
  if (count != 2) throw std::runtime_error("usage: embed ENGINE");
  const halfwise::Engine engine(words[1]);
  std::vector<std::future<std::vector<char>>> threads(4);
  for (auto& thread : threads) thread = std::async(std::launch::async, serve, engine);
  const std::vector<char> alone = serve(engine);
  for (auto& thread : threads) {
    if (thread.get() != alone) throw std::runtime_error("the threads disagree");
  }
  std::printf("All threads got the same %zu bytes of '%s'.\n", alone.size(), engine.outputs()[0].name.c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
