// Merging must change no value. Random programs are interpreted with and without it, in doubles and with no rounding.
#include "schedule/gpu_schedule.h"

#include <cmath>
#include <numeric>
#include <random>

#include "program/matmul_conv.h"
#include "schedule/space_to_depth.h"
#include "support.h"

namespace halfwise {
namespace {

class Interpreter {
 public:
  Interpreter(GpuSchedule given, const std::vector<Tensor>& inputs)
      : schedule_(std::move(given.schedule)),
        operations_(std::move(given.operations)),
        arena_(schedule_.arena_bytes / 2, NAN) {
    for (const Buffer& buffer : schedule_.buffers)
      constants_.push_back(buffer.is_constant() ? buffer.constant.to_doubles() : std::vector<double>());
    for (const Endpoint& input : schedule_.inputs) write(input.view, inputs[input.index].to_doubles());
    for (const Operation& operation : operations_) {
      if (operation.prologue) run({std::nullopt, *operation.prologue});
      for (const Part& part : operation.parts) run(part);
    }
  }

  [[nodiscard]] size_t operations() const { return operations_.size(); }

  std::vector<std::vector<double>> outputs() {
    std::vector<std::vector<double>> found;
    found.reserve(schedule_.outputs.size());
    for (const Endpoint& output : schedule_.outputs) found.push_back(read(output.view));
    return found;
  }

 private:
  double& at(const View& view, int64_t position) {
    const Dims index = unravel(position, view.shape);
    const int64_t offset = std::inner_product(index.begin(), index.end(), view.strides.begin(), view.offset);
    const Buffer& buffer = schedule_.buffers.at(view.buffer);
    return buffer.is_constant() ? constants_[view.buffer].at(offset) : arena_.at(buffer.offset / 2 + offset);
  }

  double loaded(const Expression& load, int64_t position) {
    View view = load.view;
    if (load.lookup) view.offset += static_cast<int64_t>(at(load.lookup->indices, position)) * load.lookup->stride;
    return at(view, position);
  }

  std::vector<double> read(const View& view) {
    std::vector<double> values(view.size());
    for (int64_t position = 0; position < view.size(); ++position) values[position] = at(view, position);
    return values;
  }

  void write(const View& view, const std::vector<double>& values) {
    ASSERT_EQ(view.size(), std::ssize(values));
    for (int64_t position = 0; position < view.size(); ++position) at(view, position) = values[position];
  }

  static double compute(Scalar op, double a, double b) {
    if (op == Scalar::kCast) return a;
    return op == Scalar::kAdd ? a + b : op == Scalar::kSub ? a - b : std::max(a, b);
  }

  double matmul_at(const Step& core, int64_t position) {
    const Dims index = unravel(position, core.output.shape);
    const Dims& left = core.inputs[0].shape;
    double total = 0;
    for (int64_t term = 0; term < left[2]; ++term) {
      total += at(core.inputs[0], (index[0] * left[1] + index[1]) * left[2] + term) *
               at(core.inputs[1], (index[0] * left[2] + term) * core.output.shape[2] + index[2]);
    }
    return total;
  }

  void run(const Part& part) {
    const Body& body = part.body;
    const AxisSplit split = body.split;
    const auto row_of = [&](int64_t position) {
      return position / split.inner / split.length * split.inner + position % split.inner;
    };
    std::vector<std::vector<double>> values;
    const auto value = [&](int expr, int64_t position, bool per_row) {
      return values[expr].at(body.exprs[expr].per_row && !per_row ? row_of(position) : position);
    };
    for (const Expression& expr : body.exprs) {
      std::vector<double> results(expr.per_row ? body.rows() : body.size());
      for (int64_t position = 0;
           position < (expr.kind == Expression::Kind::kReduce ? body.size() : std::ssize(results)); ++position) {
        const auto arg = [&](size_t which) {
          return value(expr.operands()[std::min(which, expr.operands().size() - 1)], position, expr.per_row);
        };
        if (expr.kind == Expression::Kind::kLoad) results[position] = loaded(expr, position);
        if (expr.kind == Expression::Kind::kLiteral) results[position] = expr.literal.to_doubles()[0];
        if (expr.kind == Expression::Kind::kAccumulator) results[position] = matmul_at(*part.core, position);
        if (expr.kind == Expression::Kind::kApply) results[position] = compute(expr.op, arg(0), arg(1));
        if (expr.kind != Expression::Kind::kReduce) continue;
        const double next = value(expr.args[0], position, false);
        double& total = results[row_of(position)];
        total = position / split.inner % split.length == 0 ? next : compute(expr.op, total, next);
      }
      values.push_back(std::move(results));
    }
    for (const Store& store : body.stores) {
      std::vector<double> stored(store.per_row ? body.rows() : body.size());
      for (int64_t position = 0; position < std::ssize(stored); ++position)
        stored[position] = value(store.expr, position, store.per_row);
      write(store.view, stored);
    }
  }

  Schedule schedule_;
  std::vector<Operation> operations_;
  std::vector<double> arena_;  // a place for every two bytes, so that buffers overlap here as they would there
  std::vector<std::vector<double>> constants_;
};

/// Small integers, on which sums are exact in any order.
Tensor whole_numbers(const Dims& shape, unsigned seed) {
  return random_tensor(shape, seed, -4, 4).converted(DType::kI64).converted(DType::kF16);
}

/// One more value, made of those so far. Each has three axes.
Value random_value(const Values& values, std::mt19937& random) {
  const auto below = [&](size_t count) { return static_cast<int64_t>(random() % count); };
  const Value x = values[values.size() - 1 - below(std::min<size_t>(values.size(), 4))];
  const int64_t axis = below(3);
  Values alike;
  std::ranges::copy_if(values, std::back_inserter(alike), [&](Value other) {
    return std::ranges::equal(other.shape(), x.shape(),
                              [](int64_t size, int64_t wanted) { return size == wanted || size == 1 || wanted == 1; });
  });
  const Value other = alike[below(alike.size())];
  Dims order = sequence(0, 3);
  std::ranges::shuffle(order, random);
  switch (below(14)) {
    case 0: return transpose(x, order);
    case 1: return reshape(x, permuted(x.shape(), order));
    case 2: return below(2) == 0 ? flip(x, axis) : slice(x, axis, x.size(axis) / 2, (x.size(axis) + 1) / 2);
    case 3: return x.size() < 100 && x.shape() == other.shape() ? concat({other, x}, axis) : x + 1.0;
    case 4: return sum(x, {axis});
    case 5: return reduce(Scalar::kMax, x, {axis, below(3)});
    case 6: return matmul(cast(x, DType::kF16), x.builder().constant(whole_numbers({x.size(2), 4}, random())));
    case 7: return x - sum(x, {axis});
    case 8: return cast(maximum(x, other), DType::kF16);
    case 9:
      return gather(x, axis, int_vector(x.builder(), {below(x.size(axis)), 0, x.size(axis) - 1, below(x.size(axis))}));
    case 10:
      return x.size(axis) == 1 ? x : concat({slice(x, axis, 1, x.size(axis) - 1) + 1.0, slice(x, axis, 0, 1)}, axis);
    case 11: return reshape(transpose(x, order), {1, x.size(order[0]) * x.size(order[1]), x.size(order[2])});
    default: return other + x;
  }
}

TEST(Merging, ChangesNoValueOfRandomPrograms) {
  size_t before = 0;
  size_t after = 0;
  for (unsigned seed = 0; seed < 1500; ++seed) {
    std::mt19937 random(seed);
    const std::vector<Tensor> inputs = {whole_numbers({2, 6, 4}, seed), whole_numbers({1 + seed % 2, 6, 4}, seed + 1)};
    const std::unique_ptr<Builder> builder = cpu_devices().builder(inputs, cpu_devices().cpu());
    Values values = builder->inputs();
    while (values.size() < 20) values.push_back(random_value(values, random));
    const Program program = builder->finish({values.back(), values[random() % 20], values[10 + random() % 10]}).program;
    Interpreter apart(schedule_for_gpu(program, {.exact = true}), inputs);
    Interpreter merged(schedule_for_gpu(program), inputs);
    ASSERT_EQ(merged.outputs(), apart.outputs()) << "seed " << seed;
    before += apart.operations();
    after += merged.operations();
  }
  EXPECT_LT(after, before * 3 / 4);
}

/// Returns the merged operations.
std::vector<Operation> expect_same_values(const std::vector<Tensor>& inputs, const Function& function) {
  const std::unique_ptr<Builder> builder = cpu_devices().builder(inputs, cpu_devices().cpu());
  const Program program = builder->finish({function(builder->inputs())}).program;
  EXPECT_EQ(Interpreter(schedule_for_gpu(program), inputs).outputs(),
            Interpreter(schedule_for_gpu(program, {.exact = true}), inputs).outputs());
  return schedule_for_gpu(program).operations;
}

TEST(Merging, ReducesGroupsOfChannelsWithoutACopy) {
  const std::vector<Operation> operations = expect_same_values({whole_numbers({2, 1500, 12}, 1)}, [](const Values& in) {
    const Value groups = reshape(transpose(in[0], {0, 2, 1}), {2, 3, 6000});
    const Value centered = groups - sum(groups, {2});
    return transpose(reshape(centered - reduce(Scalar::kMax, centered, {2}), {2, 12, 1500}), {0, 2, 1});
  });
  EXPECT_EQ(std::ranges::count_if(operations, [](const Operation& each) { return each.writes()[0].size() == 36000; }),
            1);
}

TEST(Merging, SumsMatmulsInOne) {
  const std::vector<Operation> operations = expect_same_values({whole_numbers({2, 5, 8}, 1)}, [](const Values& in) {
    const auto term = [&](double shift, unsigned seed) {
      return matmul(cast(in[0] + shift, DType::kF16), in[0].builder().constant(whole_numbers({8, 24}, seed)));
    };
    return term(1, 2) + term(2, 3) + term(3, 4);
  });
  EXPECT_EQ(std::ranges::count_if(operations, [](const Operation& each) { return each.parts[0].is_matmul_or_conv(); }),
            1);
}

TEST(Merging, ConvolvesAnImageInPlaceOfItsStackedBlocks) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto from = [&](int64_t least) { return least + static_cast<int64_t>(random() % 2); };
    const Dims block = {from(1), from(2)};
    const bool is_whole = seed % 3 > 0;  // otherwise a line is left over, or a place is taken twice
    const std::vector<Tensor> inputs = {
        whole_numbers({2, 3, 4 * block[0], 5 * block[1] + (seed % 6 == 0 ? 1 : 0)}, seed)};
    const std::unique_ptr<Builder> builder = cpu_devices().builder(inputs, cpu_devices().cpu());
    Values parts;
    for (int64_t place = 0; place < element_count(block); ++place) {
      const Value lines = slice(builder->inputs()[0], 2, place / block[1], 4, block[0]);
      parts.push_back(slice(lines, 3, place % block[1], 5, block[1]));
    }
    std::ranges::shuffle(parts, random);
    if (seed % 6 == 3) parts[0] = parts[1];
    const Value image = cast(concat(parts, 1), seed % 2 == 0 ? DType::kF32 : DType::kF16);
    const Tensor weights = whole_numbers({5, image.size(1), from(2), from(1)}, seed).converted(image.dtype());
    const ConvGeometry geometry{{from(1), from(1)}, {1, 1}, {from(0), from(0)}, {from(0), from(0)}};
    const Program program = builder->finish({conv(image, builder->constant(weights), {}, geometry)}).program;

    const Program folded = pruned(with_space_to_depth_folded(program));
    const auto values = [&](const Program& of) {
      return cpu_devices().cpu().compile(of, {})->run(inputs)[0].to_doubles();
    };
    EXPECT_EQ(values(folded), values(program)) << "seed " << seed;
    EXPECT_EQ(folded.size() < program.size(), is_whole) << "seed " << seed;
  }
}

TEST(Merging, FoldsConstantsWithoutANodesRoundingButWithACast) {
  const auto folded = [](Numerics numerics, bool has_cast) {
    const std::unique_ptr<Builder> builder = cpu_devices().builder({}, cpu_devices().cpu(), numerics);
    const Value large = builder->constant(Tensor::of_floats({2048, 4}, {2}).converted(DType::kF16));
    builder->set_origin("Add");
    const Value total = large + 1.0;
    if (has_cast) builder->set_origin("Cast");
    const Value rounded = cast(total, DType::kF16);
    builder->set_origin("Sub");
    const Program program = builder->finish({cast(rounded - large, DType::kF16), rounded}).program;
    const std::vector<Tensor> results = cpu_devices().cpu().compile(program, {})->run({});
    EXPECT_EQ(results[1].to_doubles(), (std::vector<double>{2048, 5}));
    return results[0].to_doubles()[0];
  };
  EXPECT_EQ(folded({.exact = false}, false), 1);
  EXPECT_EQ(folded({.exact = false}, true), 0);
  EXPECT_EQ(folded({}, false), 0);
}

TEST(Merging, TakesACoarseSiluOnlyWhereItsCodesAloneAreRead) {
  const auto is_coarse = [](bool stores_half, Scalar then) {
    const std::vector<Tensor> inputs = {whole_numbers({64}, 1)};
    const std::unique_ptr<Builder> builder = cpu_devices().builder(inputs, cpu_devices().cpu());
    builder->set_origin("SiLU");
    const Value x = builder->inputs()[0];
    const Value silu = cast(sigmoid(x) * x, DType::kF16);
    builder->set_origin("QuantizeLinear");
    const Value steps = then == Scalar::kMul ? silu * 8.0 : apply(then, silu);
    Values outputs = {cast(clamp(apply(Scalar::kRound, steps), -128.0, 127.0), DType::kI8)};
    if (stores_half) outputs.push_back(silu);
    const std::vector<Operation> operations = schedule_for_gpu(builder->finish(outputs).program).operations;
    return std::ranges::any_of(operations.at(0).parts[0].body.exprs, &Expression::coarse);
  };
  EXPECT_TRUE(is_coarse(false, Scalar::kMul));
  EXPECT_FALSE(is_coarse(true, Scalar::kMul));
  EXPECT_FALSE(is_coarse(false, Scalar::kLog));
}

TEST(Merging, GatesTheHalvesOfAMatmul) {
  const std::vector<Operation> operations = expect_same_values({whole_numbers({5, 8}, 1)}, [](const Values& in) {
    Builder& builder = in[0].builder();
    const Value both =
        matmul(in[0], builder.constant(whole_numbers({8, 32}, 2))) + builder.constant(whole_numbers({32}, 3));
    return slice(both, 1, 16, 16) - slice(both, 1, 0, 16);
  });
  ASSERT_EQ(operations.size(), 1);
  EXPECT_EQ(operations[0].kind, Operation::Kind::kGated);
}

}  // namespace
}  // namespace halfwise
