#include "backend/cuda/cuda_backend.h"

#include "backend/cuda/autotuner.h"
#include "backend/cuda/executable.h"

namespace halfwise {
namespace {

class CudaBackend final : public GpuBackend {
 public:
  /// A machine that lacks a library is better served by the CPU from the start, than by an error halfway.
  explicit CudaBackend(std::optional<int> ordinal) : device_(ordinal) {
    for (const auto library : {cuda::Library::kNvrtc, cuda::Library::kCublasLt, cuda::Library::kCudnn})
      cuda::open_library(library);
  }
  ~CudaBackend() override {
    HALFWISE_SYMBOL(kDriver, cuCtxSetCurrent)(device_.context());
    HALFWISE_SYMBOL(kDriver, cuStreamSynchronize)(device_.stream());
  }
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;

  [[nodiscard]] std::string_view kind() const override { return "cuda"; }
  [[nodiscard]] std::string name() const override { return device_.name(); }
  [[nodiscard]] std::vector<DType> quantized_types() const override { return device_.traits().quantized_types(); }

  std::unique_ptr<Executable> compile(const Program& program, Numerics numerics) override {
    const std::scoped_lock lock(recording_);
    device_.make_current();
    return std::make_unique<cuda::CudaExecutable>(device_, memory_, autotuner_.compile(program, numerics));
  }

  [[nodiscard]] int ordinal() const override { return device_.handle(); }
  void set_tactic_policy(TacticPolicy policy) override { autotuner_.set_tactic_policy(policy); }
  [[nodiscard]] Tuning tuning() const override { return autotuner_.tuning(); }
  void adopt(Tuning tuning) override { autotuner_.adopt(std::move(tuning)); }
  [[nodiscard]] size_t compilations() const override { return autotuner_.compilations(); }
  std::unique_ptr<ExecutionContext> create_context() override {
    return cuda::make_execution_context(device_, recording_);
  }

  std::shared_ptr<void> allocate(size_t bytes) override { return device_.allocate_lasting(bytes); }
  void copy(void* target, const void* source, size_t bytes) override {
    device_.make_current();
    if (bytes > 0) HALFWISE_CU(cuMemcpy, cuda::address_of(target), cuda::address_of(source), bytes);
  }

 private:
  cuda::Device device_;
  cuda::RunMemory memory_{device_};
  cuda::Autotuner autotuner_{device_, memory_};
  std::mutex recording_;
};

}  // namespace

std::unique_ptr<GpuBackend> make_cuda_backend(std::optional<int> ordinal) {
  return std::make_unique<CudaBackend>(ordinal);
}

}  // namespace halfwise
