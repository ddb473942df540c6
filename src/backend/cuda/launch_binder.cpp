#include "backend/cuda/launch_binder.h"

namespace halfwise::cuda {
namespace {

CUtensorMap describe(const TmaTiling& tiling, std::byte* address) {
  const View& data = tiling.data;
  const auto terms = static_cast<cuuint32_t>(128 / size_of(data.dtype));
  const CUtensorMapDataType type = is_half(data.dtype) ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  const std::vector<cuuint64_t> sizes(data.shape.rbegin(), data.shape.rend());
  std::vector<cuuint64_t> strides(data.strides.rbegin() + 1, data.strides.rend());
  for (cuuint64_t& stride : strides) stride *= size_of(data.dtype);
  CUtensorMap map = {};
  if (tiling.lowest.empty()) {
    const std::array<cuuint32_t, 4> box = {terms, static_cast<cuuint32_t>(tiling.rows), 1, 1};
    const std::array<cuuint32_t, 4> steps = {1, 1, 1, 1};
    HALFWISE_CU(cuTensorMapEncodeTiled, &map, type, sizes.size(), address, sizes.data(), strides.data(), box.data(),
                steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
  }
  const std::vector<int> lowest(tiling.lowest.begin(), tiling.lowest.end());
  const std::vector<int> highest(tiling.highest.begin(), tiling.highest.end());
  const std::array<cuuint32_t, 4> steps = {1, static_cast<cuuint32_t>(tiling.strides[0]),
                                           static_cast<cuuint32_t>(tiling.strides[1]), 1};
  HALFWISE_CU(cuTensorMapEncodeIm2col, &map, type, 4, address, sizes.data(), strides.data(), lowest.data(),
              highest.data(), terms, tiling.rows, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
              CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

}  // namespace

Address::Address(const View& view, const Schedule& schedule, WeightCache& constants)
    : buffer_(view.buffer), bytes_(view.offset * static_cast<int64_t>(size_of(view.dtype))) {
  if (buffer_ >= 0 && schedule.buffers[buffer_].is_constant())
    constant_ = constants.get(schedule.buffers[buffer_].constant);
}

std::byte* Address::in(const Bindings& bindings) const {
  if (constant_) return constant_.get() + bytes_;
  return buffer_ == kFaultFlag ? bindings.fault_flag
                               : (buffer_ == kScratch ? bindings.scratch : bindings.buffers[buffer_]) + bytes_;
}

std::function<void(Bindings&)> LaunchBinder::bind(const KernelLaunch& call, const Schedule& schedule) {
  std::vector<std::pair<size_t, Address>> places;
  for (const auto& [word, what] : call.addresses) {
    const auto* view = std::get_if<View>(&what);
    places.emplace_back(word, view != nullptr ? Address(*view, schedule, constants_)
                                              : Address(constants_.get(std::get<WeightPacking>(what))));
  }
  std::vector<int64_t> fixed = call.words;
  fixed[0] = call.backward ? 1 : 0;
  std::vector<std::pair<TmaTiling, Address>> tilings;
  tilings.reserve(call.tilings.size());
  for (const TmaTiling& tiling : call.tilings) tilings.emplace_back(tiling, Address(tiling.data, schedule, constants_));
  CUlaunchConfig shape = {};
  shape.gridDimX = call.blocks;
  shape.gridDimY = call.blocks_y;
  shape.blockDimX = call.threads;
  shape.gridDimZ = shape.blockDimY = shape.blockDimZ = 1;
  shape.sharedMemBytes = call.shared_bytes;
  shape.hStream = device_.stream();
  HALFWISE_CU(cuFuncSetAttribute, kernels_.function(call.source), CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
              call.needs_cache ? CU_SHAREDMEM_CARVEOUT_DEFAULT : CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  return [function = kernels_.function(call.source), fixed = std::move(fixed), places = std::move(places),
          tilings = std::move(tilings), shape, cluster = static_cast<unsigned>(call.cluster),
          may_overlap = call.overlaps && device_.traits().architecture >= 90](Bindings& bindings) {
    std::vector<int64_t> words = fixed;
    for (const auto& [word, place] : places) words[word] = std::bit_cast<int64_t>(place.in(bindings));
    std::vector<CUtensorMap> maps(tilings.size());
    std::vector<void*> arguments = {words.data()};
    for (size_t index = 0; index < maps.size(); ++index)
      arguments.push_back(&(maps[index] = describe(tilings[index].first, tilings[index].second.in(bindings))));
    std::vector<CUlaunchAttribute> attributes;
    if (may_overlap && bindings.after_own_kernel) {
      attributes.emplace_back().id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes.back().value.programmaticStreamSerializationAllowed = 1;
    }
    if (cluster > 1) {
      attributes.emplace_back().id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes.back().value.clusterDim = {cluster, 1, 1};
    }
    CUlaunchConfig config = shape;
    config.attrs = attributes.data();
    config.numAttrs = attributes.size();

    HALFWISE_CU(cuLaunchKernelEx, &config, function, arguments.data(), nullptr);
    bindings.after_own_kernel = true;
  };
}

std::optional<LibraryKernel> LaunchBinder::library_kernel(const LibraryCall& call, const CodegenOptions& options,
                                                          Trust trust) {
  if (std::holds_alternative<kernel::MatMul>(call.step.kernel)) {
    if (!matmuls_) matmuls_.emplace(device_);
    return matmuls_->prepare(call.step, options.numerics, call.rank);
  }
  if (!convolutions_) convolutions_.emplace(device_);
  std::optional<LibraryKernel> launch = convolutions_->prepare(call.step, options.numerics, call.rank);
  if (!launch || trust == Trust::kBlind ||
      (trust == Trust::kOnRecord && recorded_cudnn_version_ == CudnnConvolutions::version()))
    return launch;
  const std::pair key(convolution_id(call.step, options.numerics), call.rank);
  if (!audited_.contains(key)) audited_.emplace(key, passes_audit(call.step, *launch, options.gpu));
  return audited_.at(key) ? launch : std::nullopt;
}

std::optional<BoundLaunches> LaunchBinder::bind(const LaunchSequence& launches, const CodegenOptions& options,
                                                Trust trust) {
  constexpr int64_t kAlignment = 256;
  const size_t workspace_start = round_up(static_cast<int64_t>(launches.scratch_bytes), kAlignment);
  BoundLaunches bound{{}, workspace_start};
  for (const auto& call : launches.list) {
    if (const auto* kernel = std::get_if<KernelLaunch>(&call)) {
      bound.launches.push_back(bind(*kernel, options.schedule));
      continue;
    }
    if (const auto* host = std::get_if<HostCall>(&call)) {
      bound.launches.push_back(bind(*host, options.schedule));
      continue;
    }
    const auto& library = std::get<LibraryCall>(call);
    const std::optional<LibraryKernel> launch = library_kernel(library, options, trust);
    if (!launch) return std::nullopt;
    bound.scratch_bytes = std::max(bound.scratch_bytes, workspace_start + launch->workspace_bytes);
    std::vector<Address> inputs;
    inputs.reserve(library.step.inputs.size());
    for (const View& input : library.step.inputs) inputs.emplace_back(input, options.schedule, constants_);
    bound.launches.emplace_back([launch, inputs, output = Address(library.step.output, options.schedule, constants_),
                                 workspace_start](Bindings& bindings) {
      std::vector<const std::byte*> addresses;
      addresses.reserve(inputs.size());
      for (const Address& input : inputs) addresses.push_back(input.in(bindings));
      launch->enqueue(addresses, output.in(bindings), bindings.scratch + workspace_start);
      bindings.after_own_kernel = false;
    });
  }
  return bound;
}

}  // namespace halfwise::cuda
