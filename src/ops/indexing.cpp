// Gathers and scatters. Each becomes one along a flattened axis, with the index arithmetic done by primitives.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/operators.h"

namespace halfwise {
namespace {

/// One coordinate's share of a flat position. Out of range, it spoils the whole position, so the kernel reports it.
Value flat_share(Value indices, int64_t size, int64_t stride) {
  constexpr double kOutOfRange = 0x1p52;
  const auto bound = static_cast<double>(size);
  const Value wide = cast(indices, DType::kI64);
  const Value index = select(wide < 0.0, wide + bound, wide);
  return select(minimum(index >= 0.0, index < bound), index * static_cast<double>(stride), kOutOfRange);
}

/// The flat position in `data` of each element that GatherElements or ScatterElements names.
Value element_positions(Value data, Value indices, int64_t axis) {
  if (indices.rank() != data.rank()) {
    throw InputError("the indices {} do not fit the data {}", to_string(indices.shape()), to_string(data.shape()));
  }
  axis = normalize_axis(axis, data.rank());
  const Dims strides = row_major_strides(data.shape());
  Value flat = flat_share(indices, data.size(axis), strides[axis]);
  for (int64_t other = 0; other < data.rank(); ++other) {
    if (other != axis)
      flat = flat + flat_share(positions(data.builder(), indices.shape(), other), data.size(other), strides[other]);
  }
  return flat;
}

/// `data` with the axes that GatherND or ScatterND index merged into one, and the positions along it.
std::pair<Value, Value> merged_positions(Value data, Value indices, int64_t batch_axes) {
  const int64_t depth = indices.size(-1);
  if (batch_axes < 0 || batch_axes >= indices.rank() || batch_axes + depth > data.rank()) {
    throw InputError("the indices {} do not fit the data {}", to_string(indices.shape()), to_string(data.shape()));
  }
  const Dims indexed(data.shape().begin(), data.shape().begin() + batch_axes + depth);
  const Dims strides = row_major_strides(indexed);
  const Dims outer(indices.shape().begin(), indices.shape().end() - 1);
  Value flat = filled(data.builder(), 0, DType::kI64, outer);
  for (int64_t axis = 0; axis < rank_of(indexed); ++axis) {
    const Value coordinate = axis < batch_axes ? positions(data.builder(), outer, axis)
                                               : squeeze(slice(indices, -1, axis - batch_axes, 1), -1);
    flat = flat + flat_share(coordinate, indexed[axis], strides[axis]);
  }
  Dims shape = {element_count(indexed)};
  shape.insert(shape.end(), data.shape().begin() + rank_of(indexed), data.shape().end());
  return {reshape(data, shape), flat};
}

Scalar scatter_op(const Call& call) {
  const std::string reduction = call.text("reduction", "none");
  if (reduction == "none") return Scalar::kSelect;
  if (reduction == "add" || reduction == "mean") return Scalar::kAdd;
  if (reduction == "mul") return Scalar::kMul;
  if (reduction == "max") return Scalar::kMax;
  if (reduction == "min") return Scalar::kMin;
  throw call.unknown("reduction");
}

Value scatter_rows(const Call& call, Value rows, Value places) {
  Dims shape = rows.shape();
  shape[0] = places.size();
  places = reshape(places, {places.size()});
  Value result = scatter(rows, 0, places, reshape(call[2], shape), scatter_op(call));
  if (call.text("reduction", "") == "mean") {
    const auto ones = [&](int64_t count) { return filled(call.builder(), 1, result.dtype(), {count}); };
    const Value counts =
        along(scatter(ones(rows.size(0)), 0, places, ones(places.size()), Scalar::kAdd), 0, rows.rank());
    if (!is_float(result.dtype())) result = select(result < 0.0, result - (counts - 1.0), result);  // rounds down
    result = result / counts;
  }
  return reshape(result, call[0].shape());
}

Value scatter_elements(const Call& call) {
  return scatter_rows(call, reshape(call[0], {call[0].size()}),
                      element_positions(call[0], call[1], call.integer("axis", 0)));
}

Value scatter_nd(const Call& call) {
  const auto [rows, places] = merged_positions(call[0], call[1], 0);
  return scatter_rows(call, rows, places);
}

Value gather_nd(const Call& call) {
  const auto [rows, places] = merged_positions(call[0], call[1], call.integer("batch_dims", 0));
  return gather(rows, 0, places);
}

/// The flat positions of the elements that are not zero. How many there are decides a shape.
Dims nonzero_positions(Value x) {
  const Dims flags = x.builder().known(cast(x, DType::kBool)).to_ints();
  Dims places = sequence(0, rank_of(flags));
  std::erase_if(places, [&](int64_t place) { return flags[place] == 0; });
  return places;
}

Value nonzero(const Call& call) {
  const Dims places = nonzero_positions(call[0]);
  Dims coordinates;
  for (const int64_t place : places)
    std::ranges::copy(unravel(place, call[0].shape()), std::back_inserter(coordinates));
  return call.builder().constant(Tensor::of_ints(coordinates, {rank_of(places), call[0].rank()}).transposed({1, 0}));
}

Value compress(const Call& call) {
  const auto* axis = call.node().find<int64_t>("axis");
  const Value places = int_vector(call.builder(), nonzero_positions(call[1]));
  return axis != nullptr ? gather(call[0], *axis, places) : gather(reshape(call[0], {call[0].size()}), 0, places);
}

/// Integers in the order of the elements, with NaN last.
Dims ordered_keys(const Tensor& x) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  Dims keys = x.to_ints();
  if (x.dtype() == DType::kU64) std::ranges::for_each(keys, [](int64_t& key) { key ^= ~kLargest; });
  if (!is_float(x.dtype())) return keys;
  std::ranges::transform(x.to_doubles(), keys.begin(), [](double value) {
    const int64_t magnitude = std::isnan(value) ? kLargest : std::bit_cast<int64_t>(std::abs(value));
    return value < 0 ? -magnitude : magnitude;
  });
  return keys;
}

Values unique(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  const Value x = call.node().find<int64_t>("axis") != nullptr ? call[0] : reshape(call[0], {call[0].size()});
  const Dims keys = ordered_keys(call.builder().known(move_axis(x, axis, 0)));
  const int64_t count = x.size(axis);
  std::map<Dims, Dims> places;
  for (int64_t place = 0; place < count; ++place) {
    const int64_t width = x.size() / count;
    places[{keys.begin() + place * width, keys.begin() + (place + 1) * width}].push_back(place);
  }
  std::vector<Dims> groups;
  groups.reserve(places.size());
  for (auto& [key, group] : places) groups.push_back(std::move(group));
  if (!call.flag("sorted", true)) std::ranges::sort(groups);
  Dims firsts;
  Dims inverse(count);
  Dims counts;
  for (const Dims& group : groups) {
    for (const int64_t place : group) inverse[place] = rank_of(firsts);
    firsts.push_back(group[0]);
    counts.push_back(rank_of(group));
  }
  const Value chosen = int_vector(call.builder(), firsts);
  return {gather(x, axis, chosen), chosen, int_vector(call.builder(), inverse), int_vector(call.builder(), counts)};
}

Value reverse_sequence(const Call& call) {
  const int64_t time_axis = call.integer("time_axis", 0);
  const Value time = positions(call.builder(), call[0].shape(), time_axis);
  const Value length = along(call[1], call.integer("batch_axis", 1), call[0].rank());
  return gather_elements(call[0], broadcast(select(time < length, length - 1.0 - time, time), call[0].shape()),
                         time_axis);
}

}  // namespace

Value gather_elements(Value data, Value indices, int64_t axis) {
  return gather(reshape(data, {data.size()}), 0, element_positions(data, indices, axis));
}

void add_indexing(Operators& ops) {
  ops.add("Gather", [](const Call& c) { return gather(c[0], c.integer("axis", 0), c[1]); });
  ops.add("GatherElements", [](const Call& c) { return gather_elements(c[0], c[1], c.integer("axis", 0)); });
  ops.add("GatherND", gather_nd);
  ops.add("Scatter", scatter_elements);
  ops.add("ScatterElements", scatter_elements);
  ops.add("ScatterND", scatter_nd);
  ops.add("NonZero", nonzero);
  ops.add("Compress", compress);
  ops.add("Unique", unique);
  ops.add("ReverseSequence", reverse_sequence);
}

}  // namespace halfwise
