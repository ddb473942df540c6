#include "backend/cuda/libraries.h"

#include <cuda.h>
#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <string>

#include "backend/cuda/cuda_backend.h"
#include "base/error.h"
#include "base/text.h"

namespace halfwise::cuda {
namespace {

constexpr int kMajor = CUDA_VERSION / 1000;

struct Source {
  std::string file;
  std::string remedy;
};

Source source_of(Library library) {
  const std::string toolkit =
      fmt::format("install halfwise[cuda] or the CUDA {} toolkit, or add its folder to LD_LIBRARY_PATH", kMajor);
  switch (library) {
    case Library::kDriver: return {"libcuda.so.1", "install NVIDIA's driver on a machine with a GPU"};
    case Library::kNvrtc: return {fmt::format("libnvrtc.so.{}", kMajor), toolkit};
    case Library::kCublasLt: return {fmt::format("libcublasLt.so.{}", kMajor), toolkit};
    default:
      return {
          "libcudnn.so.9",
          fmt::format("install halfwise[cuda] or cuDNN 9 for CUDA {}, or add its folder to LD_LIBRARY_PATH", kMajor)};
  }
}

/// From the folders of HALFWISE_CUDA_PATH; null if none has it.
void* open_listed(const std::string& file) {
  const char* listed = std::getenv("HALFWISE_CUDA_PATH");
  for (const std::string& folder : split(listed != nullptr ? listed : "", ':')) {
    if (void* handle =
            folder.empty() ? nullptr : dlopen(fmt::format("{}/{}", folder, file).c_str(), RTLD_LAZY | RTLD_LOCAL))
      return handle;
  }
  return nullptr;
}

}  // namespace

void* open_library(Library library) {
  const auto [file, remedy] = source_of(library);
  if (void* handle = open_listed(file)) {
    // These are opened later by their bare names, which then find them only if they are loaded.
    if (library == Library::kCudnn) open_listed(fmt::format("libcudart.so.{}", kMajor));
    constexpr int kMostMinor = 20;
    for (int minor = 0; library == Library::kNvrtc && minor < kMostMinor; ++minor)
      open_listed(fmt::format("libnvrtc-builtins.so.{}.{}", kMajor, minor));
    return handle;
  }
  for (const char* folder : {"", "/usr/local/cuda/lib64/"}) {
    if (void* handle = dlopen((folder + file).c_str(), RTLD_LAZY | RTLD_LOCAL)) return handle;
  }
  throw InputError("{} is not installed; {}", file, remedy);
}

std::vector<std::string> describe_libraries() {
  std::vector<std::string> lines;
  for (const Library library : {Library::kDriver, Library::kNvrtc, Library::kCublasLt, Library::kCudnn}) {
    try {
      const link_map* loaded = nullptr;
      dlinfo(open_library(library), RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
      lines.emplace_back(loaded->l_name);
    } catch (const InputError& error) {
      lines.emplace_back(error.what());
    }
  }
  return lines;
}

void* find_symbol(Library library, const char* name) {
  void* symbol = dlsym(open_library(library), name);
  if (symbol == nullptr) throw InputError("{} is too old, since it lacks {}; update it", source_of(library).file, name);
  return symbol;
}

}  // namespace halfwise::cuda
