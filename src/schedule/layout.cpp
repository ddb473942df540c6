#include "schedule/layout.h"

#include <algorithm>
#include <cstdlib>
#include <set>

namespace halfwise {
namespace {

/// A run of old axes that a reshape turns into a run of new ones. Axes of size 1 are in no run.
struct Run {
  Dims from;
  Dims to;
};

Dims long_axes(const Dims& shape) {
  Dims axes = sequence(0, rank_of(shape));
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return axes;
}

std::vector<Run> reshape_runs(const Dims& old_shape, const Dims& new_shape) {
  const Dims from = long_axes(old_shape);
  const Dims to = long_axes(new_shape);
  std::vector<Run> runs;
  int64_t old_count = 1;
  int64_t new_count = 1;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    if (old_count == new_count) runs.emplace_back();
    if (old_count <= new_count) {
      old_count *= old_shape[runs.back().from.emplace_back(from[i++])];
    } else {
      new_count *= new_shape[runs.back().to.emplace_back(to[j++])];
    }
  }
  return runs;
}

/// All axes of `shape`, with the long ones in the order `sorted` and the others where they are.
Dims with_unit_axes(const Dims& shape, const Dims& sorted) {
  Dims order = sequence(0, rank_of(shape));
  auto next = sorted.begin();
  for (int64_t& axis : order) {
    if (shape[axis] != 1) axis = *next++;
  }
  return order;
}

}  // namespace

bool View::is_broadcast() const {
  return std::ranges::any_of(long_axes(shape), [&](int64_t axis) { return strides[axis] == 0; });
}

Dims View::axis_order() const {
  Dims axes = long_axes(shape);
  if (!is_broadcast())
    std::ranges::stable_sort(axes, std::greater{}, [&](int64_t axis) { return std::abs(strides[axis]); });
  return with_unit_axes(shape, axes);
}

bool View::is_dense(const Dims& order) const {
  const Dims dense = dense_strides(shape, order);
  return std::ranges::all_of(long_axes(shape), [&](int64_t axis) { return strides[axis] == dense[axis]; });
}

View View::transposed(const Dims& order) const {
  return {buffer, dtype, offset, permuted(shape, order), permuted(strides, order)};
}

std::optional<View> View::reshaped(const Dims& new_shape) const {
  View result{buffer, dtype, offset, new_shape, Dims(new_shape.size(), 1)};
  for (const Run& run : reshape_runs(shape, new_shape)) {
    for (size_t i = 1; i < run.from.size(); ++i) {
      if (strides[run.from[i - 1]] != strides[run.from[i]] * shape[run.from[i]]) return std::nullopt;
    }
    int64_t stride = strides[run.from.back()];
    for (auto axis = run.to.rbegin(); axis != run.to.rend(); ++axis) {
      result.strides[*axis] = stride;
      stride *= new_shape[*axis];
    }
  }
  return result;
}

Dims View::order_for_reshape(const Dims& new_shape) const {
  std::vector<Run> runs = reshape_runs(shape, new_shape);
  const auto least_stride = [&](const Run& run) {
    int64_t least = 0;
    for (const int64_t axis : run.from) {
      if (strides[axis] != 0 && (least == 0 || std::abs(strides[axis]) < least)) least = std::abs(strides[axis]);
    }
    return least;
  };
  if (std::ranges::count(runs, 0, least_stride) == 0) std::ranges::stable_sort(runs, std::greater{}, least_stride);
  Dims axes;
  for (const Run& run : runs) axes.insert(axes.end(), run.from.begin(), run.from.end());
  return with_unit_axes(shape, axes);
}

View View::coalesced() const {
  View result = *this;
  coalesce({&result});
  return result;
}

std::optional<std::vector<View>> View::factored(const Dims& counts) const {
  if (element_count(counts) != size()) return std::nullopt;
  View rest = coalesced();
  std::vector<View> runs(counts.size(), View{buffer, dtype, offset, {}, {}});
  for (size_t run = counts.size(); run-- > 0;) {
    for (int64_t wanted = counts[run]; wanted > 1;) {
      const int64_t taken = std::min(wanted, rest.shape.back());
      if (std::max(wanted, rest.shape.back()) % taken != 0) return std::nullopt;
      runs[run].shape.insert(runs[run].shape.begin(), taken);
      runs[run].strides.insert(runs[run].strides.begin(), rest.strides.back());
      wanted /= taken;
      rest.strides.back() *= taken;
      if ((rest.shape.back() /= taken) > 1) continue;
      rest.shape.pop_back();
      rest.strides.pop_back();
    }
  }
  return runs;
}

std::optional<View> View::rearranged(const Dims& sizes, const Dims& order) const {
  const std::optional<std::vector<View>> runs = factored(sizes);
  if (!runs) return std::nullopt;
  std::vector<View> sorted;
  for (const int64_t axis : order) sorted.push_back((*runs)[axis]);
  return chained(sorted);
}

View chained(const std::vector<View>& runs) {
  View result{runs[0].buffer, runs[0].dtype, runs[0].offset, {}, {}};
  for (const View& run : runs) {
    result.shape.insert(result.shape.end(), run.shape.begin(), run.shape.end());
    result.strides.insert(result.strides.end(), run.strides.begin(), run.strides.end());
  }
  return result;
}

bool same_elements(const View& left, const View& right) {
  if (left.buffer != right.buffer || left.offset != right.offset) return false;
  const View first = left.coalesced();
  const View second = right.coalesced();
  return first.shape == second.shape && first.strides == second.strides;
}

std::optional<View> traced_back(const View& wanted, const View& stored, const View& source) {
  const View written = stored.coalesced();
  const std::optional<View> in_memory = source.rearranged(written.shape, written.axis_order());
  if (!in_memory || written.offset != 0 || wanted.offset >= written.size() || !written.is_dense(written.axis_order()))
    return std::nullopt;
  // A place in the buffer is a number whose digits are an index into `from`. No step of `wanted` may carry.
  const View from = in_memory->coalesced();
  const Dims units = row_major_strides(from.shape);
  Dims reach = unravel(wanted.offset, from.shape);
  View result{from.buffer, from.dtype, from.offset, {}, {}};
  for (size_t digit = 0; digit < reach.size(); ++digit) result.offset += reach[digit] * from.strides[digit];
  for (int64_t axis = rank_of(wanted.shape) - 1; axis >= 0; --axis) {
    int64_t stride = wanted.strides[axis];
    for (int64_t left = wanted.shape[axis]; left > 1;) {
      if (stride < 0) return std::nullopt;
      size_t digit = 0;
      while (digit + 1 < units.size() && units[digit] > stride) ++digit;
      const int64_t step = stride / units[digit];
      const int64_t taken = (left - 1) * step < from.shape[digit] ? left : from.shape[digit] / step;
      reach[digit] += (taken - 1) * step;
      if (stride % units[digit] != 0 || taken < 2 || left % taken != 0 || reach[digit] >= from.shape[digit])
        return std::nullopt;
      result.shape.insert(result.shape.begin(), taken);
      result.strides.insert(result.strides.begin(), step * from.strides[digit]);
      stride *= taken;
      left /= taken;
    }
  }
  return result.coalesced();
}

std::optional<Dims> common_factors(const std::vector<Dims>& shapes) {
  std::set<int64_t> cuts;
  for (const Dims& shape : shapes) {
    for (const int64_t axis : long_axes(shape)) cuts.insert(element_count(shape, 0, axis + 1));
  }
  Dims factors;
  for (int64_t before = 1; const int64_t cut : cuts) {
    if (cut == 0 || cut % before != 0) return std::nullopt;
    factors.push_back(cut / before);
    before = cut;
  }
  return factors;
}

Dims dense_strides(const Dims& shape, const Dims& order) {
  return permuted(row_major_strides(permuted(shape, order)), inverse_permutation(order));
}

Dims channels_last(int64_t rank) {
  Dims order = sequence(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

View apply_view(const Instruction& instruction, View view) {
  if (const auto* transpose = instruction.as<prim::Transpose>()) return view.transposed(transpose->order);
  if (const auto* slice = instruction.as<prim::Slice>()) {
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      view.offset += slice->starts[axis] * view.strides[axis];
      view.strides[axis] *= slice->steps[axis];
    }
  } else if (const auto* window = instruction.as<prim::Window>()) {
    view.strides.push_back(view.strides[window->axis] * window->dilation);
    view.strides[window->axis] *= window->stride;
  } else {
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.shape[axis] == 1) view.strides[axis] = 0;
    }
    view.strides.insert(view.strides.begin(), instruction.shape.size() - view.shape.size(), 0);
  }
  view.shape = instruction.shape;
  return view;
}

void coalesce(const std::vector<View*>& views) {
  if (views.empty()) return;
  const Dims shape = views[0]->shape;
  Dims merged_shape;
  Dims innermost;  // for each merged axis, the old axis whose stride it takes
  for (const int64_t axis : long_axes(shape)) {
    const auto continues = [&](const View* view) {
      return view->strides[innermost.back()] == view->strides[axis] * shape[axis];
    };
    if (!innermost.empty() && std::ranges::all_of(views, continues)) {
      merged_shape.back() *= shape[axis];
      innermost.back() = axis;
    } else {
      merged_shape.push_back(shape[axis]);
      innermost.push_back(axis);
    }
  }
  for (View* view : views) {
    view->strides = innermost.empty() ? Dims{1} : permuted(view->strides, innermost);
    view->shape = innermost.empty() ? Dims{1} : merged_shape;
  }
}

}  // namespace halfwise
