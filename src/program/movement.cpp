#include "program/movement.h"

#include <algorithm>

#include "base/error.h"
#include "program/arithmetic.h"

namespace halfwise {

namespace {

/// Nothing unless the indices are static, in range, and evenly spaced.
Value gather_as_slice(Value data, int64_t axis, Value indices) {
  if (indices.size() == 0 || !data.builder().is_static(indices)) return {};
  const Tensor known = data.builder().known(indices);
  const std::span<const int64_t> places = known.elements<const int64_t>();
  const int64_t size = data.size(axis);
  if (std::ranges::any_of(places, [&](int64_t place) { return place < -size || place >= size; })) return {};
  const auto at = [&](int64_t index) { return (places[index] + size) % size; };
  const int64_t step = places.size() > 1 ? at(1) - at(0) : 1;
  for (int64_t index = 1; index < indices.size(); ++index) {
    if (step == 0 || at(index) - at(index - 1) != step) return {};
  }
  return slice(data, axis, at(0), indices.size(), step);
}

}  // namespace

Value reshape(Value x, const Dims& shape) {
  if (shape == x.shape()) return x;
  if (element_count(shape) != x.size()) {
    throw InputError("cannot reshape {} to {}", to_string(x.shape()), to_string(shape));
  }
  if (const auto* constant = x.instruction().as<prim::Constant>()) {
    return x.builder().constant(constant->tensor.reshaped(shape));
  }
  return x.builder().emit(prim::Reshape{}, {x}, x.dtype(), shape);
}

Value broadcast(Value x, const Dims& shape) {
  if (shape == x.shape()) return x;
  if (broadcast_shapes(x.shape(), shape) != shape) {
    throw InputError("cannot broadcast {} to {}", to_string(x.shape()), to_string(shape));
  }
  return x.builder().emit(prim::Broadcast{}, {x}, x.dtype(), shape);
}

Value transpose(Value x, const Dims& order) {
  const Dims identity = sequence(0, x.rank());
  if (order == identity) return x;
  if (!std::ranges::is_permutation(order, identity)) {
    throw InputError("{} is not an order of the axes of {}", to_string(order), to_string(x.shape()));
  }
  return x.builder().emit(prim::Transpose{order}, {x}, x.dtype(), permuted(x.shape(), order));
}

Value move_axis(Value x, int64_t from, int64_t to) {
  from = normalize_axis(from, x.rank());
  Dims order = sequence(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, order);
}

Value unsqueeze(Value x, int64_t axis) {
  Dims shape = x.shape();
  shape.insert(shape.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Value squeeze(Value x, int64_t axis) {
  if (x.size(axis) != 1) throw InputError("cannot squeeze axis {} of {}", axis, to_string(x.shape()));
  Dims shape = x.shape();
  shape.erase(shape.begin() + normalize_axis(axis, x.rank()));
  return reshape(x, shape);
}

Value along(Value vector, int64_t axis, int64_t rank) {
  Dims shape(rank, 1);
  shape[normalize_axis(axis, rank)] = vector.size();
  return reshape(vector, shape);
}

Value slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  axis = normalize_axis(axis, x.rank());
  const int64_t size = x.size(axis);
  if (count == 1) step = 1;
  if (count == size && start == 0 && step == 1) return x;
  const int64_t last = start + (count - 1) * step;
  if (count < 0 || (count > 0 && (std::min(start, last) < 0 || std::max(start, last) >= size))) {
    throw InputError("cannot take {} elements from position {} of axis {} of {}", count, start, axis,
                     to_string(x.shape()));
  }
  prim::Slice view{Dims(x.rank(), 0), Dims(x.rank(), 1)};
  Dims shape = x.shape();
  view.starts[axis] = start;
  view.steps[axis] = step;
  shape[axis] = count;
  return x.builder().emit(std::move(view), {x}, x.dtype(), shape);
}

Value flip(Value x, int64_t axis) { return slice(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Value window(Value x, int64_t axis, int64_t size, int64_t stride, int64_t dilation) {
  axis = normalize_axis(axis, x.rank());
  const int64_t span = (size - 1) * dilation + 1;
  if (std::min({size, stride, dilation}) < 1 || span > x.size(axis)) {
    throw InputError("a window of {} with stride {} does not fit axis {} of {}", span, stride, axis,
                     to_string(x.shape()));
  }
  Dims shape = x.shape();
  shape[axis] = (shape[axis] - span) / stride + 1;
  shape.push_back(size);
  return x.builder().emit(prim::Window{axis, stride, dilation}, {x}, x.dtype(), shape);
}

Value concat(const std::vector<Value>& parts, int64_t axis) {
  if (parts.empty()) throw InputError("there is nothing to concatenate");
  std::vector<Value> filled_parts;
  std::ranges::copy_if(parts, std::back_inserter(filled_parts), [](Value part) { return part.size() > 0; });
  if (filled_parts.empty()) filled_parts = parts;
  if (filled_parts.size() == 1) return filled_parts[0];

  const Value first = filled_parts[0];
  axis = normalize_axis(axis, first.rank());
  DType dtype = first.dtype();
  Dims shape = first.shape();
  shape[axis] = 0;
  for (const Value& part : filled_parts) {
    Dims expected = first.shape();
    expected[axis] = part.size(axis);
    if (part.shape() != expected) {
      throw InputError("cannot concatenate {} and {} along axis {}", to_string(first.shape()), to_string(part.shape()),
                       axis);
    }
    shape[axis] += part.size(axis);
    dtype = common_type(dtype, part.dtype());
  }
  for (Value& part : filled_parts) part = cast(part, dtype);
  return first.builder().emit(prim::Concat{axis}, filled_parts, dtype, shape);
}

Value stack(std::vector<Value> parts, int64_t axis) {
  for (Value& part : parts) part = unsqueeze(part, axis);
  return concat(parts, axis);
}

Value pad(Value x, int64_t axis, int64_t before, int64_t after, Value filler) {
  axis = normalize_axis(axis, x.rank());
  const int64_t start = std::max<int64_t>(-before, 0);
  const int64_t kept = x.size(axis) - start + std::min<int64_t>(after, 0);
  if (before <= 0 && after <= 0) return slice(x, axis, start, kept);
  const auto border = [&](int64_t amount) {
    Dims shape = x.shape();
    shape[axis] = std::max<int64_t>(amount, 0);
    return broadcast(reshape(filler, {}), shape);
  };
  if (kept < 0) return border(x.size(axis) + before + after);
  return concat({border(before), slice(x, axis, start, kept), border(after)}, axis);
}

Value gather(Value data, int64_t axis, Value indices) {
  axis = normalize_axis(axis, data.rank());
  Dims flat_shape = data.shape();
  flat_shape[axis] = indices.size();
  if (data.size(axis) == 0 && element_count(flat_shape) > 0) throw InputError("cannot gather from an empty axis");
  const Value flat_indices = reshape(cast(indices, DType::kI64), {indices.size()});
  Value flat = gather_as_slice(data, axis, flat_indices);
  if (!flat) flat = data.builder().emit(prim::Gather{axis}, {data, flat_indices}, data.dtype(), flat_shape);
  Dims shape = data.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return reshape(flat, shape);
}

Value scatter(Value data, int64_t axis, Value indices, Value updates, Scalar op) {
  axis = normalize_axis(axis, data.rank());
  Dims expected = data.shape();
  expected[axis] = indices.size();
  if (updates.shape() != expected) {
    throw InputError("the updates have shape {}, where {} is needed", to_string(updates.shape()), to_string(expected));
  }
  if (updates.size() == 0) return data;
  DType dtype = common_type(data.dtype(), updates.dtype());
  if (op != Scalar::kSelect) dtype = compute_type(dtype);
  const std::vector<Value> args = {cast(data, dtype), cast(indices, DType::kI64), cast(updates, dtype)};
  return data.builder().emit(prim::Scatter{axis, op}, args, dtype, data.shape());
}

Value int_vector(Builder& builder, const Dims& values) {
  return builder.constant(Tensor::of_ints(values, {rank_of(values)}));
}

Value positions(Builder& builder, const Dims& shape, int64_t axis) {
  const int64_t size = shape[normalize_axis(axis, rank_of(shape))];
  return along(int_vector(builder, sequence(0, size)), axis, rank_of(shape));
}

}  // namespace halfwise
