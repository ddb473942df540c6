// Takes the place of the CUDA back end in a build without CUDA's headers.
#include "backend/cuda/cuda_backend.h"

namespace halfwise {

void cuda::set_library_locator(const LibraryLocator& /*given*/) {}

std::vector<std::string> cuda::describe_libraries() { return {}; }

std::unique_ptr<GpuBackend> make_cuda_backend(std::optional<int> /*ordinal*/) {
  throw InputError("this halfwise was built without CUDA's headers; install it with pip, which fetches them");
}

}  // namespace halfwise
