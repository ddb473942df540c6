// Operators on the bits that values are stored in. The host computes them.
#include <bit>
#include <limits>

#include "ops/operators.h"

namespace halfwise {
namespace {

Value bit_cast(const Call& call) {
  const DType from = call.input_type(0);
  const DType to = call.output_type();
  if (bits_of(from) != bits_of(to)) throw InputError("{} and {} differ in width", name_of(from), name_of(to));
  const auto reinterpret = [=](std::span<const Tensor> args) {
    const Tensor stored = args[0].converted(from);
    return to == DType::kBool ? Tensor(DType::kU8, stored.shape(), stored.storage()).converted(to)
                              : Tensor(to, stored.shape(), stored.storage());
  };
  return on_host(reinterpret, {call[0]}, to, call[0].shape());
}

/// Groups of digits in some radix, as a stream of bits in words.
class Packing {
 public:
  Packing(const Call& call, DType word)
      : word_(word), word_bits_(bits_of(word)), group_(call.integer("group_size", 1)) {
    constexpr int64_t kMostRadix = 256;
    const int64_t bits = std::clamp<int64_t>(call.integer("bits", 0), 0, 9);
    radix_ = call.integer("radix", int64_t{1} << bits);
    int64_t limit = 1;
    bool valid = radix_ >= 2 && radix_ <= kMostRadix && group_ >= 1;
    for (int64_t digit = 0; valid && digit < group_; ++digit) valid = !__builtin_mul_overflow(limit, radix_, &limit);
    if (!valid) throw InputError("its bits, radix or group_size are out of range");
    width_ = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(limit - 1)));
  }

  [[nodiscard]] int64_t words_for(int64_t codes) const {
    return ((codes + group_ - 1) / group_ * width_ + word_bits_ - 1) / word_bits_;
  }

  [[nodiscard]] Tensor pack(const Tensor& x, const Dims& shape) const {
    const Dims codes = x.to_ints();
    const int64_t count = x.shape().back();
    Dims words(element_count(shape), 0);
    for_each_group(x.size() / count, count, [&](int64_t first, int64_t digits, int64_t bit) {
      uint64_t number = 0;
      while (digits-- > 0) number = number * radix_ + codes[first + digits];
      for (int64_t at = bit; at < bit + width_; ++at, number >>= 1U)
        words[at / word_bits_] |= static_cast<int64_t>(number & 1U) << (at % word_bits_);
    });
    return Tensor::of_ints(words, shape).converted(word_);
  }

  [[nodiscard]] Tensor unpack(const Tensor& x, const Dims& shape) const {
    const Dims words = x.to_ints();
    Tensor codes(DType::kU8, shape);
    for_each_group(codes.size() / shape.back(), shape.back(), [&](int64_t first, int64_t digits, int64_t bit) {
      int64_t number = 0;
      for (int64_t at = bit + width_ - 1; at >= bit; --at)
        number = 2 * number + ((words[at / word_bits_] >> (at % word_bits_)) & 1);
      for (int64_t digit = 0; digit < digits; ++digit, number /= radix_)
        codes.elements<uint8_t>()[first + digit] = static_cast<uint8_t>(number % radix_);
    });
    return codes;
  }

 private:
  /// Gives the place of each group's first code, how many it has, and the place of its first bit.
  void for_each_group(int64_t rows, int64_t count, const std::function<void(int64_t, int64_t, int64_t)>& visit) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t first = 0; first < count; first += group_) {
        visit(row * count + first, std::min(group_, count - first),
              row * words_for(count) * word_bits_ + first / group_ * width_);
      }
    }
  }

  DType word_;
  int64_t word_bits_;
  int64_t group_;
  int64_t radix_;
  int64_t width_;
};

Value repacked(const Call& call, const Packing& packing, decltype(&Packing::pack) convert, int64_t size) {
  const int64_t axis = call.integer("axis", -1);
  const Value rows = move_axis(call[0], axis, -1);
  Dims shape = rows.shape();
  shape.back() = size;
  const auto run = [=](std::span<const Tensor> args) { return (packing.*convert)(args[0], shape); };
  return move_axis(on_host(run, {rows}, call.output_type(), shape), -1, axis);
}

Value pack(const Call& call) {
  const Packing packing(call, call.output_type());
  return repacked(call, packing, &Packing::pack, packing.words_for(call[0].size(call.integer("axis", -1))));
}

Value unpack(const Call& call) {
  const Packing packing(call, call[0].dtype());
  const int64_t count = call.known_int(1);
  if (packing.words_for(element_count({count})) != call[0].size(call.integer("axis", -1))) {
    throw InputError("{} does not hold {} codes in a row", to_string(call[0].shape()), count);
  }
  return repacked(call, packing, &Packing::unpack, count);
}

}  // namespace

void add_packing(Operators& ops) {
  ops.add("BitCast", bit_cast);
  ops.add("Pack", pack);
  ops.add("Unpack", unpack);
}

}  // namespace halfwise
