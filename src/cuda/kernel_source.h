#pragma once

#include <string>
#include <vector>

#include "program/schedule.h"

namespace halfwise::cuda {

constexpr int kBlockThreads = 256;

/// A kernel named "run", and how to launch it. Its one argument is an array of 64-bit words: the address of each
/// input, of the output and of the fault flag, and then `words`.
///
/// Sizes, strides and literals are all words, so the source depends on types and ranks alone: a new shape compiles
/// nothing, and no text from a model reaches it.
struct GeneratedKernel {
  std::string source;
  std::vector<int64_t> words;
  int64_t blocks = 1;
};

/// Any step but a MatMul. A kernel that meets an index out of range sets the flag to the step's origin plus one.
GeneratedKernel generate_kernel(const Step& step);

}  // namespace halfwise::cuda
