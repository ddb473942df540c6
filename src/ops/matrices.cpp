// Matrix products.
#include <algorithm>

#include "ops/operators.h"
#include "program/matmul_conv.h"

namespace halfwise {
namespace {

Value scaled(Value x, float factor) { return factor == 1 ? x : x * filled(x.builder(), factor, DType::kF32); }

Value gemm(const Call& call) {
  if ((call[0].rank() != 2 && call.opset() < 29) || call[1].rank() != 2) {
    throw InputError("it needs two matrices, but gets {} and {}", to_string(call[0].shape()),
                     to_string(call[1].shape()));
  }
  const auto operand = [&](size_t index, const char* flag) {
    return call.flag(flag) && call[index].rank() > 1 ? matrix_transpose(call[index]) : call[index];
  };
  const Value product = scaled(matmul(operand(0, "transA"), operand(1, "transB")), call.real("alpha", 1));
  const float beta = call.real("beta", 1);
  return call.optional(2) && beta != 0 ? product + broadcast(scaled(call[2], beta), product.shape()) : product;
}

/// An operand of Einsum: a value, and a letter for each of its axes.
struct Labelled {
  Value value;
  std::string labels;

  [[nodiscard]] bool has(char label) const { return labels.find(label) != std::string::npos; }
  [[nodiscard]] int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
  [[nodiscard]] Dims sizes(const std::string& of) const { return permuted(value.shape(), order(of)); }

  [[nodiscard]] Dims order(const std::string& of) const {
    Dims axes;
    for (const char label : of) axes.push_back(axis(label));
    return axes;
  }

  /// Takes the diagonal of repeated labels, and sums out those that are not `wanted`.
  void simplify(const std::string& wanted) {
    for (int64_t at = value.rank() - 1; at >= 0; --at) {
      const int64_t first = axis(labels[at]);
      if (first == at && wanted.find(labels[at]) != std::string::npos) continue;
      if (first < at) {
        Builder& builder = value.builder();
        value =
            select(equal(positions(builder, value.shape(), first), positions(builder, value.shape(), at)), value, 0.0);
      }
      value = squeeze(sum(value, {at}), at);
      labels.erase(at, 1);
    }
  }
};

/// Multiplies two operands as one batched product, summing the labels that are not `wanted`.
Labelled contract(Labelled left, Labelled right, const std::string& wanted) {
  left.simplify(wanted + right.labels);
  right.simplify(wanted + left.labels);
  std::string batch;
  std::string summed;
  std::string rows;
  std::string columns;
  for (const char label : left.labels) {
    std::string& shared = wanted.find(label) != std::string::npos ? batch : summed;
    (right.has(label) ? shared : rows) += label;
  }
  std::ranges::copy_if(right.labels, std::back_inserter(columns), [&](char label) { return !left.has(label); });

  const Dims batch_sizes = broadcast_shapes(left.sizes(batch), right.sizes(batch));
  const Dims summed_sizes = broadcast_shapes(left.sizes(summed), right.sizes(summed));
  const auto joined = [&](const Dims& first, const Dims& second) {
    Dims sizes = batch_sizes;
    sizes.insert(sizes.end(), first.begin(), first.end());
    sizes.insert(sizes.end(), second.begin(), second.end());
    return sizes;
  };
  const auto matrices = [&](const Labelled& operand, const std::string& order, const Dims& first, const Dims& second) {
    const Value whole = broadcast(transpose(operand.value, operand.order(order)), joined(first, second));
    return reshape(whole, {element_count(batch_sizes), element_count(first), element_count(second)});
  };
  const Value product = matmul(matrices(left, batch + rows + summed, left.sizes(rows), summed_sizes),
                               matrices(right, batch + summed + columns, summed_sizes, right.sizes(columns)));
  return {reshape(product, joined(left.sizes(rows), right.sizes(columns))), batch + rows + columns};
}

/// Replaces "..." by `count` labels that no letter has, lined up from the end as broadcasting needs.
std::string expand_ellipsis(std::string term, int64_t count) {
  const size_t at = term.find("...");
  if (at == std::string::npos) return term;
  std::string labels;
  for (int64_t left = count; left > 0; --left) labels += static_cast<char>(left);
  return term.replace(at, 3, labels);
}

Value einsum(const Call& call) {
  std::string equation = call.text("equation", "");
  std::erase(equation, ' ');
  const auto malformed = [&] { return InputError("the equation '{}' does not fit its inputs", equation); };
  const size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ",";
  std::vector<Labelled> operands;
  int64_t ellipsis = 0;
  for (const Value& value : call.inputs()) {
    const size_t comma = terms.find(',');
    if (comma == std::string::npos) throw malformed();
    const std::string term = terms.substr(0, comma);
    terms.erase(0, comma + 1);
    const int64_t unnamed = term.find("...") == std::string::npos ? 0 : value.rank() - (std::ssize(term) - 3);
    ellipsis = std::max(ellipsis, unnamed);
    // A product takes int16 for a byte less its zero point.
    operands.push_back(
        {is_float(value.dtype()) ? value : cast(value, compute_type(value.dtype())), expand_ellipsis(term, unnamed)});
    if (std::ssize(operands.back().labels) != value.rank()) throw malformed();
  }
  std::string output = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::ranges::count(equation, label) == 1) output += label;
  }
  output = expand_ellipsis(output, ellipsis);

  Labelled result = operands[0];
  for (size_t next = 1; next < operands.size(); ++next) {
    std::string wanted = output;
    for (size_t later = next + 1; later < operands.size(); ++later) wanted += operands[later].labels;
    result = contract(result, operands[next], wanted);
  }
  result.simplify(output);
  if (!terms.empty() || !std::ranges::is_permutation(result.labels, output)) throw malformed();
  return transpose(result.value, result.order(output));
}

Value grouped_matmul(const Call& call) {
  const Value weights = call.flag("transB") ? matrix_transpose(call[1]) : call[1];
  const Value groups = call[2];
  Value y;
  if (groups.size() <= weights.size(0)) {
    y = squeeze(matmul(unsqueeze(unsqueeze(call[0], 1), 1), gather(weights, 0, groups)), 2);
  } else {  // every group's product costs less than a copy of the weights for each choice
    const Value all = reshape(matmul(call[0], weights), {weights.size(0) * call[0].size(0), weights.size(2)});
    y = gather(all, 0, groups * static_cast<double>(call[0].size(0)) + positions(call.builder(), groups.shape(), 0));
  }
  return call.optional(3) ? y + gather(call[3], 0, groups) : y;
}

/// Gaussian elimination with partial pivoting.
Value determinant(const Call& call) {
  Value rest = call[0];
  if (rest.size(-1) != rest.size(-2)) throw InputError("{} is not square", to_string(rest.shape()));
  const Dims batch(rest.shape().begin(), rest.shape().end() - 2);
  Value product = unsqueeze(unsqueeze(filled(call.builder(), 1, compute_type(rest.dtype()), batch), -1), -1);
  for (int64_t left = rest.size(-1) - 1; left >= 0; --left) {
    const Value top = slice(rest, -2, 0, 1);
    const Value best = position_of_extreme(Scalar::kMax, abs(slice(rest, -1, 0, 1)), -2, false);
    const Value row = gather_elements(rest, broadcast(best, top.shape()), -2);
    const Value pivot = slice(row, -1, 0, 1);
    product = product * select(equal(best, 0.0), pivot, -pivot);
    const Value others =
        slice(select(equal(positions(call.builder(), rest.shape(), -2), best), top, rest), -2, 1, left);
    rest = slice(others - slice(others, -1, 0, 1) / select(equal(pivot, 0.0), 1.0, pivot) * row, -1, 1, left);
  }
  return reshape(product, batch);
}

}  // namespace

void add_matrices(Operators& ops) {
  ops.add("Det", determinant);
  ops.add("GroupedMatMul", grouped_matmul);
  ops.add("MatMul", [](const Call& c) { return matmul(c[0], c[1]); });
  ops.add("Gemm", gemm);
  ops.add("Einsum", einsum);
}

}  // namespace halfwise
