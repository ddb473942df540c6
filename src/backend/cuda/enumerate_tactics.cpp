#include "backend/cuda/enumerate_tactics.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/cuda/gemm_layout.h"
#include "backend/cuda/kernel_generators.h"
#include "base/digest.h"

namespace halfwise::cuda {
namespace {

constexpr int kLibraryRanks = 4;

/// Whether the body only stores the GEMM as a library would.
bool is_bare(const Part& part) {
  const auto only_passes = [&](const Expression& expr) {
    return expr.kind == Expression::Kind::kAccumulator ||
           (expr.applies(Scalar::kCast) && (expr.dtype == DType::kF32 || expr.dtype == part.core->output.dtype));
  };
  const std::vector<Store>& stores = part.body.stores;
  return stores.size() == 1 && stores[0].view.dtype == part.core->output.dtype && stores[0].view.offset == 0 &&
         stores[0].view.coalesced().strides == Dims{1} && std::ranges::all_of(part.body.exprs, only_passes);
}

/// cuBLASLt splits a long sum over its processors only if there is no batch. So a small batch of such GEMMs, as in
/// attention across channels, goes one at a time.
std::vector<Step> in_pieces(const Step& step) {
  const int64_t batch = step.output.shape[0];
  if (!std::holds_alternative<kernel::MatMul>(step.kernel) || step.inputs[0].shape[2] < 2048 * batch ||
      step.output.size() > 128 * 128 * batch)
    return {step};
  std::vector<Step> pieces(batch, step);
  for (int64_t index = 0; index < batch; ++index) {
    for (View* view : {&pieces[index].inputs[0], &pieces[index].inputs[1], &pieces[index].output}) {
      view->offset += index * view->strides[0];
      view->shape[0] = 1;
    }
  }
  return pieces;
}

Body reading_result_from(const View& result, Body epilogue) {
  *std::ranges::find(epilogue.exprs, Expression::Kind::kAccumulator, &Expression::kind) = {.dtype = result.dtype,
                                                                                           .view = result};
  return epilogue;
}

/// The library writes each GEMM to scratch memory, from where a kernel of ours does the rest.
LaunchSequence library_launches(const Operation& operation, const CodegenOptions& options, Specialization level,
                                int rank) {
  LaunchSequence launches;
  for (const Part& part : operation.parts) {
    Step step = *part.core;
    step.output.buffer = is_bare(part) ? part.body.stores[0].view.buffer : kScratch;
    for (Step& piece : in_pieces(step)) launches.list.emplace_back(LibraryCall{std::move(piece), rank});
    if (is_bare(part)) continue;
    const View result{kScratch, step.output.dtype, 0, {part.body.size()}, {1}};
    const Part rest{std::nullopt, reading_result_from(result, part.body)};
    launches.list.emplace_back(elementwise_kernel({&rest, 1}, options, level));
    launches.scratch_bytes = std::max(launches.scratch_bytes, result.byte_size());
  }
  return launches;
}

/// The part as one body, whose matmul is products and a reduction.
std::optional<Body> as_reduction(const Part& part) {
  const Step& core = *part.core;
  const int64_t terms = core.inputs[0].shape[2];
  Step sums{kernel::Map{{}, Scalar::kAdd, {part.body.split.outer, terms, part.body.split.inner}},
            core.inputs,
            {kScratch, DType::kF32, 0, {core.output.size()}, {1}},
            core.origin};
  for (const int factor : {0, 1}) {
    View& view = sums.inputs[factor];
    view.shape = {core.output.shape[0], core.output.shape[1], terms, core.output.shape[2]};
    view.strides.insert(factor == 0 ? view.strides.end() : view.strides.begin() + 1, 0);
    std::get<kernel::Map>(sums.kernel).exprs.push_back({.dtype = view.dtype, .args = {factor}});
  }
  std::get<kernel::Map>(sums.kernel)
      .exprs.push_back({.kind = Expression::Kind::kApply, .dtype = DType::kF32, .op = Scalar::kMul, .args = {0, 1}});
  std::optional<Body> body = joined(body_of(sums), reading_result_from(sums.output, part.body));
  if (body) body->stores.erase(body->stores.begin());
  return body;
}

/// Tiles copy a pixel once for each tap, which is slow for a narrow one. Channels that fill no word need a wider copy.
bool suits_patches(const Step& conv) {
  constexpr int64_t kFewChannels = 16;
  constexpr int64_t kFewCodes = 48;
  const Dims& shape = conv.inputs[1].shape;
  const DType type = conv.inputs[1].dtype;
  return shape[1] <= (size_of(type) == 1 ? kFewCodes : kFewChannels) &&
         (shape[2] * shape[3] > 1 || shape[1] % word_terms(type) != 0);
}

std::vector<Tactic> gemm_tactics(const Operation& operation, const CodegenOptions& options) {
  const Step& core = *operation.parts[0].core;
  const View& data = core.inputs[0];
  const bool is_conv = std::holds_alternative<kernel::Conv>(core.kernel);
  std::vector<Tactic> tactics = hopper_gemm_tactics(operation, options);
  const bool hopper = !tactics.empty();
  for (Tactic& tactic : ampere_gemm_tactics(operation, options)) {
    tactic.promising = tactic.promising && !hopper;
    tactics.push_back(std::move(tactic));
  }
  if (std::optional<Tactic> thin = thin_gemm_tactic(operation, options, false)) {
    const int64_t few_rows = options.codes_of(core) != nullptr ? 64 : 16;
    tactics.insert(operation.parts[0].body.split.outer <= few_rows ? tactics.begin() : tactics.end(), std::move(*thin));
  }
  if (const std::vector<Tactic> patches = patch_convolution_tactics(operation, options); !patches.empty())
    tactics.insert(suits_patches(core) ? tactics.begin() : tactics.end(), patches.begin(), patches.end());
  const bool tiled = !tactics.empty();
  std::ranges::move(depthwise_tactics(operation, options), std::back_inserter(tactics));
  if (size_of(core.inputs[1].dtype) == 1 || options.codes_of(core) != nullptr) return tactics;

  constexpr int64_t kSmallJob = 20'000'000;  // multiply-adds
  constexpr int64_t kShortSum = 64;
  const int64_t terms = multiply_adds(core) / core.output.size();
  const Tactic direct{"direct convolution",
                      [&](Specialization level) {
                        LaunchSequence launches;
                        for (const Part& part : operation.parts)
                          launches.list.emplace_back(direct_convolution(part, options, level));
                        return launches;
                      },
                      "direct", terms <= kShortSum || multiply_adds(core) <= (tiled ? 1 : 50) * kSmallJob};
  const bool direct_first = is_conv && !options.numerics.exact &&
                            (terms <= kShortSum || (multiply_adds(core) <= kSmallJob && terms <= 8 * kShortSum));
  if (direct_first) tactics.push_back(direct);
  if (!is_conv && !tiled && !options.numerics.exact && operation.parts.size() == 1 && terms > 1 &&
      multiply_adds(core) <= kSmallJob / 10) {
    if (const std::optional<Body> body = as_reduction(operation.parts[0]))
      tactics.push_back(
          {"sums", [&, body](Specialization level) { return reduce_kernels(*body, options, level); }, "sums"});
  }
  if (!is_conv || (data.dtype == core.inputs[1].dtype && data.is_dense(channels_last(rank_of(data.shape))))) {
    const bool promising =
        options.gpu.is_emulated() ? !tiled : !hopper || (!is_conv && std::ranges::all_of(operation.parts, is_bare));
    for (int rank = 0; rank < kLibraryRanks; ++rank) {
      tactics.push_back({fmt::format("{} {}", is_conv ? "cuDNN" : "cuBLASLt", rank + 1),
                         [&, rank](Specialization level) { return library_launches(operation, options, level, rank); },
                         "library", promising});
    }
  }
  if (is_conv && !direct_first) tactics.push_back(direct);
  // Many GPUs are no faster in TF32 than in FP32, and so lose by three products where arithmetic sets the pace.
  if (data.dtype == DType::kF32 && multiply_adds(core) > 50 * kSmallJob)
    std::stable_partition(tactics.begin(), tactics.end(),
                          [](const Tactic& tactic) { return tactic.family == "library"; });
  return tactics;
}

/// The prologue is a launch of its own before each of `tactics`, or else a part of the thin kernel.
std::vector<Tactic> with_prologue(std::vector<Tactic> tactics, const Operation& operation,
                                  const CodegenOptions& options) {
  for (Tactic& tactic : tactics) {
    tactic.make = [&, gemm = std::move(tactic.make)](Specialization level) {
      LaunchSequence launches = reduce_kernels(operation.prologue.value(), options, level);
      LaunchSequence rest = gemm(level);
      std::ranges::move(rest.list, std::back_inserter(launches.list));
      launches.scratch_bytes = std::max(launches.scratch_bytes, rest.scratch_bytes);
      return launches;
    };
  }
  if (std::optional<Tactic> fused = thin_gemm_tactic(operation, options, true))
    tactics.insert(tactics.begin(), std::move(*fused));
  return tactics;
}

}  // namespace

std::vector<Tactic> enumerate_tactics(const Operation& operation, const CodegenOptions& options) {
  const Part& part = operation.parts[0];
  if (operation.is_attention()) return attention_tactics(operation, options);
  if (operation.prologue) return with_prologue(gemm_tactics(operation, options), operation, options);
  if (part.is_matmul_or_conv()) return gemm_tactics(operation, options);
  if (part.core && std::holds_alternative<kernel::Host>(part.core->kernel))
    return {{"on the CPU", [&](Specialization) { return LaunchSequence{{HostCall{*part.core}}}; }}};
  if (part.core && std::holds_alternative<kernel::Sort>(part.core->kernel))
    return {{"sort", [&](Specialization level) { return sort_kernels(*part.core, options, level); }}};
  if (part.core) {
    return {{std::holds_alternative<kernel::Scan>(part.core->kernel) ? "scan" : "scatter",
             [&](Specialization level) { return LaunchSequence{{scatter_scan_kernel(*part.core, options, level)}}; }}};
  }
  if (part.body.reduces())
    return {{"rows", [&](Specialization level) { return reduce_kernels(part.body, options, level); }}};
  return {{"elementwise", [&](Specialization level) {
             return LaunchSequence{{elementwise_kernel(operation.parts, options, level)}};
           }}};
}

std::string problem_id(const Operation& operation, const CodegenOptions& options) {
  std::string text =
      fmt::format("{} {} {}", static_cast<int>(operation.kind), options.numerics.tf32, options.numerics.exact);
  const auto add = [&](const View& view) {
    text += fmt::format(" {}{}{}{}{}", name_of(view.dtype), to_string(view.shape), to_string(view.strides),
                        view.offset % 8, options.is_constant(view));
  };
  std::ranges::for_each(operation.reads(), add);
  std::ranges::for_each(operation.writes(), add);
  for (const Part& part : operation.parts) {
    if (const auto* conv = part.core ? std::get_if<kernel::Conv>(&part.core->kernel) : nullptr) {
      const auto& [strides, dilations, before, after, groups] = conv->geometry;
      text += fmt::format(" {}{}{}{}{}", to_string(strides), to_string(dilations), to_string(before), to_string(after),
                          conv->transposed);
    }
    if (const BlockCodes* codes =
            part.is_matmul_or_conv() && !operation.is_attention() ? options.codes_of(*part.core) : nullptr)
      text += fmt::format(" {} bits", codes->bits);
    for (const Expression& expr : part.body.exprs)
      text += fmt::format(" {}.{}.{}", static_cast<int>(expr.kind), static_cast<int>(expr.op),
                          static_cast<int>(expr.dtype));
  }
  return digest(text);
}

}  // namespace halfwise::cuda
