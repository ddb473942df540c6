#include "backend/cuda/candidates.h"

#include <fmt/format.h>

#include <algorithm>

#include "backend/cuda/generators.h"
#include "base/digest.h"
#include "schedule/repeats.h"

namespace halfwise::cuda {
namespace {

constexpr int kLibraryRanks = 4;

/// Whether the body only stores the product as a library would.
bool is_bare(const Part& part) {
  const auto only_passes = [&](const Cell& cell) {
    return cell.kind == Cell::Kind::kProduct ||
           (cell.applies(Scalar::kCast) && (cell.dtype == DType::kF32 || cell.dtype == part.core->output.dtype));
  };
  const std::vector<Store>& stores = part.body.stores;
  return stores.size() == 1 && stores[0].view.dtype == part.core->output.dtype && stores[0].view.offset == 0 &&
         stores[0].view.coalesced().strides == Dims{1} && std::ranges::all_of(part.body.cells, only_passes);
}

/// cuBLASLt splits a long sum over its processors only if there is no batch. So a small batch of such products, as in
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

/// The library writes each product to scratch memory, from where a kernel of ours does the rest.
Calls library_calls(const Operation& operation, const Setting& setting, Style style, int rank) {
  Calls calls;
  for (const Part& part : operation.parts) {
    Step step = *part.core;
    step.output.buffer = is_bare(part) ? part.body.stores[0].view.buffer : kScratch;
    for (Step& piece : in_pieces(step)) calls.list.emplace_back(LibraryCall{std::move(piece), rank});
    if (is_bare(part)) continue;
    Body body = part.body;
    *std::ranges::find(body.cells, Cell::Kind::kProduct, &Cell::kind) = {
        .dtype = step.output.dtype, .view = {kScratch, step.output.dtype, 0, {body.size()}, {1}}};
    calls.list.emplace_back(map_kernel(body, setting, style));
    calls.scratch_bytes = std::max(calls.scratch_bytes, body.size() * size_of(step.output.dtype));
  }
  return calls;
}

std::vector<Candidate> product_candidates(const Operation& operation, const Setting& setting) {
  const Step& core = *operation.parts[0].core;
  const View& data = core.inputs[0];
  const bool is_conv = std::holds_alternative<kernel::Conv>(core.kernel);
  std::vector<Candidate> candidates = tiled_products(operation, setting);
  const bool hopper = !candidates.empty();
  for (Candidate& candidate : warp_products(operation, setting)) {
    candidate.promising = candidate.promising && !hopper;
    candidates.push_back(std::move(candidate));
  }
  const bool tiled = !candidates.empty();
  if (size_of(core.inputs[1].dtype) == 1) return candidates;

  constexpr int64_t kSmallJob = 20'000'000;  // multiply-adds
  constexpr int64_t kShortSum = 64;
  const int64_t terms = multiply_adds(core) / core.output.size();
  const Candidate direct{"direct convolution",
                         [&](Style style) {
                           Calls calls;
                           for (const Part& part : operation.parts)
                             calls.list.emplace_back(direct_convolution(part, setting, style));
                           return calls;
                         },
                         "direct", terms <= kShortSum || multiply_adds(core) <= (tiled ? 1 : 50) * kSmallJob};
  const bool direct_first = is_conv && !setting.numerics.exact &&
                            (terms <= kShortSum || (multiply_adds(core) <= kSmallJob && terms <= 8 * kShortSum));
  if (direct_first) candidates.push_back(direct);
  if (!is_conv || (data.dtype == core.inputs[1].dtype && data.is_dense(channels_last(rank_of(data.shape))))) {
    const bool promising = !hopper || (!is_conv && std::ranges::all_of(operation.parts, is_bare));
    for (int rank = 0; rank < kLibraryRanks; ++rank) {
      candidates.push_back({fmt::format("{} {}", is_conv ? "cuDNN" : "cuBLASLt", rank + 1),
                            [&, rank](Style style) { return library_calls(operation, setting, style, rank); },
                            "library", promising});
    }
  }
  if (is_conv && !direct_first) candidates.push_back(direct);
  return candidates;
}

}  // namespace

std::pair<Schedule, std::vector<Operation>> operations_for(const Program& program, const GpuTraits& gpu,
                                                           Numerics numerics) {
  Schedule schedule = make_schedule(numerics.exact ? program : without_repeats(program),
                                    {.stores_halves = true, .weights_channels_last = true});
  std::vector<Operation> operations = merge_steps(
      schedule,
      {.steps = !numerics.exact, .attention = gpu.architecture >= 80, .loose_images = gpu.architecture >= 80});
  return {std::move(schedule), std::move(operations)};
}

std::vector<Candidate> candidates_for(const Operation& operation, const Setting& setting) {
  const Part& part = operation.parts[0];
  if (operation.kind != Operation::Kind::kPlain) return attention_kernels(operation, setting);
  if (part.is_matmul_or_conv()) return product_candidates(operation, setting);
  if (part.core && std::holds_alternative<kernel::Host>(part.core->kernel))
    return {{"on the CPU", [&](Style) { return Calls{{HostCall{*part.core}}}; }}};
  if (part.core) {
    constexpr std::array kNames = {"", "gather", "scatter", "scan", "sort"};  // in the order of Kernel
    return {{kNames.at(part.core->kernel.index()),
             [&](Style style) { return Calls{{axis_kernel(*part.core, setting, style)}}; }}};
  }
  if (part.body.folds()) return {{"rows", [&](Style style) { return fold_kernels(part.body, setting, style); }}};
  return {{"elementwise", [&](Style style) { return Calls{{map_kernel(part.body, setting, style)}}; }}};
}

std::string problem_id(const Operation& operation, const Setting& setting) {
  std::string text =
      fmt::format("{} {} {}", static_cast<int>(operation.kind), setting.numerics.tf32, setting.numerics.exact);
  const auto add = [&](const View& view) {
    text += fmt::format(" {}{}{}{}{}", name_of(view.dtype), to_string(view.shape), to_string(view.strides),
                        view.offset % 8, setting.is_constant(view));
  };
  std::ranges::for_each(operation.reads(), add);
  std::ranges::for_each(operation.writes(), add);
  for (const Part& part : operation.parts) {
    if (const auto* conv = part.core ? std::get_if<kernel::Conv>(&part.core->kernel) : nullptr) {
      const auto& [strides, dilations, before, after, groups] = conv->geometry;
      text += fmt::format(" {}{}{}{}{}", to_string(strides), to_string(dilations), to_string(before), to_string(after),
                          conv->transposed);
    }
    for (const Cell& cell : part.body.cells)
      text += fmt::format(" {}.{}.{}", static_cast<int>(cell.kind), static_cast<int>(cell.op),
                          static_cast<int>(cell.dtype));
  }
  return digest(text);
}

}  // namespace halfwise::cuda
