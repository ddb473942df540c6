#include "backend/cuda/library_loader.h"

#include <cuda.h>
#include <dlfcn.h>
#include <link.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "backend/cuda/cuda_backend.h"
#include "base/error.h"
#include "base/text.h"

namespace halfwise::cuda {
namespace {

constexpr int kMajor = CUDA_VERSION / 1000;
constexpr std::array kLibraries = {Library::kDriver, Library::kNvrtc, Library::kCublasLt, Library::kCudnn};

struct Source {
  std::string name;  // for the locator
  std::string file;
  std::string remedy;
};

Source source_of(Library library) {
  const std::string toolkit =
      fmt::format("install halfwise[cuda] or the CUDA {} toolkit, or add its folder to LD_LIBRARY_PATH", kMajor);
  switch (library) {
    case Library::kDriver: return {"", "libcuda.so.1", "install NVIDIA's driver on a machine with a GPU"};
    case Library::kNvrtc: return {"nvrtc", fmt::format("libnvrtc.so.{}", kMajor), toolkit};
    case Library::kCublasLt: return {"cublasLt", fmt::format("libcublasLt.so.{}", kMajor), toolkit};
    default:
      return {
          "cudnn", "libcudnn.so.9",
          fmt::format("install halfwise[cuda] or cuDNN 9 for CUDA {}, or add its folder to LD_LIBRARY_PATH", kMajor)};
  }
}

LibraryLocator& locator() {
  static LibraryLocator current;
  return current;
}

/// Null if no folder has it.
void* open_in(const std::vector<std::string>& folders, const std::string& file) {
  for (const std::string& folder : folders) {
    if (folder.empty()) continue;
    if (void* handle = dlopen(fmt::format("{}/{}", folder, file).c_str(), RTLD_LAZY | RTLD_LOCAL)) return handle;
  }
  return nullptr;
}

void* search_for(const std::string& name, const std::string& file) {
  const char* listed = std::getenv("HALFWISE_CUDA_PATH");
  void* handle = open_in(split(listed != nullptr ? listed : "", ':'), file);
  if (handle == nullptr && locator() && !name.empty()) handle = open_in(locator()(name), file);
  if (handle == nullptr) handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  return handle != nullptr ? handle : open_in({"/usr/local/cuda/lib64"}, file);
}

std::filesystem::path path_of(void* handle) {
  const link_map* loaded = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  return loaded->l_name;
}

}  // namespace

void set_library_locator(const LibraryLocator& given) { locator() = given; }

void* open_library(Library library) {
  // There is no lock, since the locator may wait for Python's. Two threads that race get the same handle.
  static std::array<std::atomic<void*>, kLibraries.size()> handles;
  std::atomic<void*>& known = handles.at(static_cast<size_t>(library));
  if (known != nullptr) return known;
  const auto [name, file, remedy] = source_of(library);
  void* handle = search_for(name, file);
  if (handle == nullptr) throw InputError("{} is not installed; {}", file, remedy);
  // These are opened later by their bare names, which then find them only if they are loaded.
  if (library == Library::kCudnn) search_for("cudart", fmt::format("libcudart.so.{}", kMajor));
  constexpr int kMostMinor = 20;
  for (int minor = 0; library == Library::kNvrtc && minor < kMostMinor; ++minor)
    open_in({path_of(handle).parent_path()}, fmt::format("libnvrtc-builtins.so.{}.{}", kMajor, minor));
  return known = handle;
}

std::vector<std::string> describe_libraries() {
  std::vector<std::string> lines;
  for (const Library library : kLibraries) {
    try {
      lines.push_back(path_of(open_library(library)));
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
