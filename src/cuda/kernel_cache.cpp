#include "cuda/kernel_cache.h"

#include <bit>
#include <exception>
#include <set>

#include "cuda/compiler.h"

namespace halfwise::cuda {

KernelCache::~KernelCache() {
  for (CUmodule loaded : modules_) HALFWISE_SYMBOL(kDriver, cuModuleUnload)(loaded);
}

void KernelCache::load(const std::vector<std::string>& sources) {
  std::vector<std::string> codes(sources.size());
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic) if (sources.size() > 1)
  for (size_t index = 0; index < sources.size(); ++index) {
    try {
      codes[index] = compile_kernel(sources[index], device_.architecture());
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
  for (size_t index = 0; index < sources.size(); ++index) {
    CUmodule loaded = nullptr;
    HALFWISE_CU(cuModuleLoadData, &loaded, codes[index].data());
    modules_.push_back(loaded);
    HALFWISE_CU(cuModuleGetFunction, &functions_[sources[index]], loaded, "run");
  }
}

std::vector<Launch> KernelCache::prepare(const std::vector<GeneratedKernel>& kernels, std::byte* fault) {
  std::set<std::string> unseen;
  for (const GeneratedKernel& kernel : kernels) {
    if (!functions_.contains(kernel.source)) unseen.insert(kernel.source);
  }
  load({unseen.begin(), unseen.end()});

  std::vector<Launch> launches;
  launches.reserve(kernels.size());
  for (const GeneratedKernel& kernel : kernels) {
    launches.emplace_back([function = functions_.at(kernel.source), sizes = kernel.words, blocks = kernel.blocks, fault,
                           stream = device_.stream()](std::span<const std::byte* const> inputs, std::byte* output) {
      std::vector<int64_t> words;
      for (const std::byte* input : inputs) words.push_back(std::bit_cast<int64_t>(input));
      words.insert(words.end(), {std::bit_cast<int64_t>(output), std::bit_cast<int64_t>(fault)});
      words.insert(words.end(), sizes.begin(), sizes.end());
      void* argument = words.data();
      HALFWISE_CU(cuLaunchKernel, function, blocks, 1, 1, kBlockThreads, 1, 1, 0, stream, &argument, nullptr);
    });
  }
  return launches;
}

}  // namespace halfwise::cuda
