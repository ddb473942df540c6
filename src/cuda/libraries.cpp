#include "cuda/libraries.h"

#include <cuda.h>
#include <dlfcn.h>

#include <string>

#include "tensor/error.h"

namespace halfwise::cuda {
namespace {

constexpr int kMajor = CUDA_VERSION / 1000;

struct Source {
  std::string file;
  std::string remedy;
};

Source source_of(Library library) {
  const std::string toolkit = fmt::format("install the CUDA {} toolkit, or add its folder to LD_LIBRARY_PATH", kMajor);
  switch (library) {
    case Library::kDriver: return {"libcuda.so.1", "install NVIDIA's driver on a machine with a GPU"};
    case Library::kNvrtc: return {fmt::format("libnvrtc.so.{}", kMajor), toolkit};
    case Library::kCublasLt: return {fmt::format("libcublasLt.so.{}", kMajor), toolkit};
    default:
      return {"libcudnn.so.9",
              fmt::format("install cuDNN 9 for CUDA {}, or add its folder to LD_LIBRARY_PATH", kMajor)};
  }
}

}  // namespace

void* open_library(Library library) {
  const auto [file, remedy] = source_of(library);
  for (const char* folder : {"", "/usr/local/cuda/lib64/"}) {
    if (void* handle = dlopen((folder + file).c_str(), RTLD_LAZY | RTLD_LOCAL)) return handle;
  }
  throw InputError("{} is not installed; {}", file, remedy);
}

void* find_symbol(Library library, const char* name) {
  void* symbol = dlsym(open_library(library), name);
  if (symbol == nullptr) throw InputError("{} is too old, since it lacks {}; update it", source_of(library).file, name);
  return symbol;
}

}  // namespace halfwise::cuda
