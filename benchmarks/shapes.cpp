// Times what a new shape, and one seen before, cost beyond the run itself. shapes.py builds and runs this.
//   shapes ENGINE HEIGHT WIDTH [HEIGHT WIDTH]...
#include <cuda_runtime_api.h>
#include <halfwise/engine.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

int main(int count, char** words) try {
  const halfwise::Engine engine(words[1]);
  halfwise::Context context(engine);
  size_t bytes = engine.inputs()[0].element_bytes;
  for (const int64_t size : engine.inputs()[0].max_shape) bytes *= size;
  void* input = nullptr;
  void* output = nullptr;
  if (cudaMalloc(&input, bytes) != cudaSuccess || cudaMalloc(&output, bytes) != cudaSuccess ||
      cudaMemset(input, 0x3c, bytes) != cudaSuccess)
    throw std::runtime_error("cannot allocate the images");

  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  };
  // In the second round, each shape has been seen, and follows another.
  for (int round = 0; round < 2; ++round) {
    for (int word = 2; word + 1 < count; word += 2) {
      const Clock::time_point start = Clock::now();
      context.set_input_shapes({{1, 3, std::stoll(words[word]), std::stoll(words[word + 1])}});
      context.enqueue({input}, {output}, nullptr);
      const double queued = since(start);
      context.synchronize(nullptr);
      std::printf("%f %f\n", queued, since(start) - queued);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
