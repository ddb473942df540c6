// Chooses tiles of pixels for kernels/patch_convolution.cuh, and writes what it leaves to the generator.
#include "kernels/patch_convolution.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/cuda/body_writer.h"
#include "backend/cuda/gemm_writer.h"
#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/scalar_source.h"

namespace halfwise::cuda {
namespace {

class PatchConvolution {
 public:
  /// A warp has `blocks` blocks of 16 pixels. The tile takes the shape that reads and computes the least.
  PatchConvolution(const Part& part, const CodegenOptions& options, int blocks)
      : part_(part),
        options_(options),
        image_(part.core->inputs[0]),
        weights_(part.core->inputs[1]),
        geometry_(std::get<kernel::Conv>(part.core->kernel).geometry),
        blocks_(blocks) {
    std::pair<int64_t, int> best = {std::numeric_limits<int64_t>::max(), 0};
    for (; tile_size(0) > 0; ++width_shift_)
      best =
          std::min(best, {tiles(0) * tiles(1) * (patch_size(0) * patch_size(1) + int64_t{256} * blocks), width_shift_});
    width_shift_ = best.second;
  }

  [[nodiscard]] int64_t shared_bytes() const { return patch_size(0) * patch_size(1) * pitch(); }
  [[nodiscard]] int64_t count() const { return image_.shape[0] * tiles(0) * tiles(1); }
  [[nodiscard]] int64_t sum_registers() const {
    const bool splits = type() == DType::kF32 && !options_.numerics.tf32;
    return blocks_ * runs() * width() * (splits ? 4 : 2);
  }

  [[nodiscard]] KernelLaunch launch(Specialization level) const {
    const Body body = body_with_bias(part_);
    std::vector<View> views = body.views();
    views.push_back(image_);
    SourceWriter out(options_, std::min(level, Specialization::kAnySize), views);
    out.line("{}\ntypedef {} Sum;\ntypedef {} Element;", mma_function(type()), sum_type(type(), options_.numerics),
             type_name(type()));
    out.line("constexpr int kChannels = {}, kFilters = {}, kTaps = {};", image_.shape[1], filters(), taps());
    out.line("constexpr int kBlocks = {}, kRuns = {}, kWidth = {}, kPitch = {}, kCopied = {};", blocks_, runs(),
             width(), pitch(), copied());
    BodyWriter(out, body, width()).define_struct("Body");
    describe_image(out, image_.transposed(channels_last(4)));
    out.field("per_channel", image_.strides[1], "Offset");
    out.field("weights", out.pointer(packed_weights(), "unsigned"), "const unsigned*");
    out.field("offsets", out.pointer(word_offsets(), "int"), "const int*");
    const Dims& result = part_.core->output.shape;
    for (const auto& [name, value] : {std::pair("height", result[2]),
                                      {"width", result[3]},
                                      {"tiles_y", tiles(0)},
                                      {"tiles_x", tiles(1)},
                                      {"width_shift", width_shift_},
                                      {"stride_y", geometry_.strides[0]},
                                      {"stride_x", geometry_.strides[1]},
                                      {"pad_y", geometry_.pads_begin[0]},
                                      {"pad_x", geometry_.pads_begin[1]},
                                      {"patch_width", patch_size(1)},
                                      {"patch_height", patch_size(0)},
                                      {"fetch_shift", fetch_shift()}}) {
      out.field(name, value);
    }
    out.divisor_field("piece_of", patch_size(1));
    out.divisor_field("line_of", tiles(1));
    out.divisor_field("image_of", tiles(0));
    out.launch().needs_cache = true;
    out.launch().threads = 128;
    out.launch().blocks = count();
    out.launch().shared_bytes = static_cast<int>(shared_bytes());
    return out.finish(kernels::patch_convolution);
  }

 private:
  [[nodiscard]] DType type() const { return factor_type(*part_.core); }
  [[nodiscard]] int64_t filters() const { return weights_.shape[0]; }
  /// The most neighbours for a thread that leave no more filters idle than 4 would.
  [[nodiscard]] int width() const { return filters() <= 8 ? 2 : ceil_div(filters(), 16) % 2 == 1 ? 4 : 8; }
  [[nodiscard]] int64_t runs() const { return ceil_div(filters(), int64_t{4} * width()); }
  [[nodiscard]] int64_t word_terms() const { return 8 / static_cast<int64_t>(size_of(type())); }
  /// Of one pixel.
  [[nodiscard]] int64_t words() const { return ceil_div(image_.shape[1], word_terms()); }
  [[nodiscard]] int64_t taps() const { return weights_.shape[2] * weights_.shape[3]; }
  [[nodiscard]] int64_t steps() const { return ceil_div(taps() * words(), 4); }
  /// An odd multiple of 16 bytes keeps the rows of a matrix in different banks.
  [[nodiscard]] int64_t pitch() const { return words() % 2 == 1 ? 8 * words() : (words() / 2 | 1) * 16; }
  [[nodiscard]] int copied() const {
    if (image_.dtype != type() || !image_.is_dense(channels_last(4))) return 0;
    const int64_t aligned = std::gcd(image_.shape[1], image_.offset);
    return aligned % (2 * word_terms()) == 0 ? 2 : aligned % word_terms() == 0 ? 1 : 0;
  }

  /// Along y, or along x.
  [[nodiscard]] int64_t tile_size(int axis) const {
    return axis == 0 ? 64 * blocks_ >> width_shift_ : 1 << width_shift_;
  }
  [[nodiscard]] int64_t tiles(int axis) const { return ceil_div(part_.core->output.shape[axis + 2], tile_size(axis)); }
  [[nodiscard]] int64_t patch_size(int axis) const {
    return (tile_size(axis) - 1) * geometry_.strides[axis] +
           (weights_.shape[axis + 2] - 1) * geometry_.dilations[axis] + 1;
  }

  /// Two to this power is how many threads fetch one line of the patch, in the fewest instructions.
  [[nodiscard]] int64_t fetch_shift() const {
    const int64_t pieces = patch_size(1) * words() / std::max(copied(), 1);
    return std::ranges::min(sequence(3, 8), {}, [&](int64_t shift) {
      return ceil_div(pieces, 1 << shift) * (1 + ceil_div(patch_size(0), 128 >> shift));
    });
  }

  /// Where each word of a sum is, in bytes from the corner of its window.
  [[nodiscard]] WeightPacking word_offsets() const {
    Dims offsets(4 * steps(), 0);
    for (int64_t word = 0; word < taps() * words(); ++word) {
      const Dims at = unravel(word, {weights_.shape[2], weights_.shape[3], words()});
      offsets[word] =
          (at[0] * geometry_.dilations[0] * patch_size(1) + at[1] * geometry_.dilations[1]) * pitch() + 8 * at[2];
    }
    Tensor table = Tensor::of_ints(offsets, {4 * steps()}).converted(DType::kI32);
    return {{table}, "", [table] { return table; }};
  }

  /// As [step, pair of tiles of 8 filters, lane, tile, register, term]. The tiles of a run take filters in turn, two at
  /// a time.
  [[nodiscard]] WeightPacking packed_weights() const {
    const Tensor& stored = options_.schedule.buffers[weights_.buffer].constant;
    const auto pack = [stored, *this] {
      const int64_t terms = word_terms() / 2;  // of a register
      const Dims shape = {steps(), runs(), ceil_div(width(), 4), 4, 2, 2, 2, std::min(width() / 2, 2), 2, terms};
      const size_t size = size_of(stored.dtype());
      Tensor packed = Tensor::zeros(stored.dtype(), shape);
      for (int64_t index = 0; index < packed.size(); ++index) {
        const Dims at = unravel(index, shape);
        const int64_t filter = (at[1] * 4 + at[3]) * width() + at[2] * 4 + at[7] * 2 + at[4];
        const int64_t word = at[0] * 4 + at[8] * 2 + at[5];
        const int64_t tap = word / words();
        const int64_t channel = word % words() * word_terms() + at[6] * terms + at[9];
        if (filter >= filters() || tap >= taps() || channel >= image_.shape[1]) continue;
        const int64_t from = weights_.offset + (filter * taps() + tap) * image_.shape[1] + channel;
        std::memcpy(packed.bytes() + index * size, stored.bytes() + from * size, size);
      }
      return packed;
    };
    return {{stored}, fmt::format("by words {}{}", weights_.offset, to_string(weights_.shape)), pack};
  }

  const Part& part_;
  const CodegenOptions& options_;
  const View& image_;
  const View& weights_;
  const ConvGeometry& geometry_;
  int blocks_;
  int width_shift_ = 3;
};

bool is_narrow(const Part& part, const CodegenOptions& options) {
  constexpr int64_t kMostFilters = 96;
  constexpr size_t kMostPointwiseBytes = 192;  // of a pixel. Tiles read wider ones as well, if in whole words
  const View& weights = part.core->inputs[1];
  const auto* conv = std::get_if<kernel::Conv>(&part.core->kernel);
  if (conv == nullptr || conv->transposed || conv->geometry.groups > 1 || weights.shape.size() != 4 ||
      !options.is_constant(weights) || weights.shape[0] > kMostFilters)
    return false;
  return weights.shape[2] * weights.shape[3] > 1 || weights.shape[1] % 8 != 0 ||
         weights.shape[1] * size_of(weights.dtype) <= kMostPointwiseBytes;
}

}  // namespace

std::vector<Tactic> patch_convolution_tactics(const Operation& operation, const CodegenOptions& options) {
  constexpr int64_t kMostPatchBytes = 96 << 10;
  if (options.gpu.architecture < 80 || options.numerics.exact || operation.kind != Operation::Kind::kPlain ||
      !std::ranges::all_of(operation.parts, [&](const Part& part) { return is_narrow(part, options); }))
    return {};
  std::vector<Tactic> tactics;
  for (const int blocks : {1, 2, 4}) {
    std::vector<PatchConvolution> parts;
    for (const Part& part : operation.parts) {
      const PatchConvolution& patches = parts.emplace_back(part, options, blocks);
      if (patches.shared_bytes() > kMostPatchBytes || patches.sum_registers() > 128) return tactics;
    }
    const auto make = [parts](Specialization level) {
      LaunchSequence launches;
      for (const PatchConvolution& patches : parts) launches.list.emplace_back(patches.launch(level));
      return launches;
    };
    const std::string name = fmt::format("patches of {}", 64 * blocks);
    const int64_t count = parts[0].count();
    tactics.insert(count >= 2 * int64_t{options.gpu.processors} && blocks < 4 ? tactics.begin() : tactics.end(),
                   {name, make, name, blocks == 1 || 2 * count >= options.gpu.processors});
  }
  return tactics;
}

}  // namespace halfwise::cuda
