// Sequences and optionals. What they hold is settled while lowering, so no program has any.
#include "ops/lowering.h"
#include "ops/operators.h"

namespace halfwise {
namespace {

Values elements_of(const Call& call, size_t index = 0) {
  const Lowering::Container* container = call.lowering().container(call[index]);
  if (container == nullptr || container->is_optional) throw InputError("its input {} is not a sequence", index);
  return container->elements;
}

Value sequence_of(const Call& call, Values elements) { return call.lowering().contain({std::move(elements)}); }

/// The position that an input gives, among `count`; a negative one counts from the end of `elements`.
int64_t place_in(const Values& elements, const Call& call, size_t index, int64_t count) {
  const int64_t given = call.optional(index) ? call.known_int(index) : count - 1;
  const int64_t place = given < 0 ? given + std::ssize(elements) : given;
  if (place < 0 || place >= count) throw InputError("position {} is outside a sequence of {}", given, elements.size());
  return place;
}

Value sequence_at(const Call& call) {
  const Values elements = elements_of(call);
  return elements[place_in(elements, call, 1, std::ssize(elements))];
}

Value sequence_insert(const Call& call) {
  Values elements = elements_of(call);
  elements.insert(elements.begin() + place_in(elements, call, 2, std::ssize(elements) + 1), call[1]);
  return sequence_of(call, elements);
}

Value sequence_erase(const Call& call) {
  Values elements = elements_of(call);
  elements.erase(elements.begin() + place_in(elements, call, 1, std::ssize(elements)));
  return sequence_of(call, elements);
}

Value split_to_sequence(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  const int64_t size = call[0].size(axis);
  Dims sizes = call.optional(1) ? call.known_ints(1) : Dims(size, 1);
  if (call.optional(1) && call[1].rank() == 0) {
    const int64_t each = sizes[0];
    if (each < 1) throw InputError("cannot split into parts of {}", each);
    sizes.assign(size / each, each);
    if (size % each != 0) sizes.push_back(size % each);
  }
  Values parts;
  int64_t start = 0;
  for (const int64_t count : sizes) {
    const Value part = slice(call[0], axis, start, count);
    parts.push_back(call.optional(1) || call.flag("keepdims", true) ? part : squeeze(part, axis));
    start += count;
  }
  if (start != size) throw InputError("the parts {} do not add up to {}", to_string(sizes), size);
  return sequence_of(call, parts);
}

Values sequence_map(const Call& call) {
  const Graph& body = call.subgraph("body");
  std::vector<Values> results(body.outputs.size());
  const size_t length = elements_of(call).size();
  for (size_t place = 0; place < length; ++place) {
    Values inputs = call.inputs();
    for (Value& input : inputs) {
      const Lowering::Container* container = call.lowering().container(input);
      if (container == nullptr) continue;
      if (container->elements.size() != length) throw InputError("its sequences differ in length");
      input = container->elements[place];
    }
    const Values outputs = call.run(body, inputs);
    for (size_t index = 0; index < outputs.size(); ++index) results[index].push_back(outputs[index]);
  }
  Values sequences;
  for (const Values& result : results) sequences.push_back(sequence_of(call, result));
  return sequences;
}

/// What an optional holds, if anything. A tensor or a sequence counts as an optional that holds it.
Value held_by(const Call& call) {
  const Lowering::Container* container = call.optional(0) ? call.lowering().container(call[0]) : nullptr;
  if (container == nullptr || !container->is_optional) return call.optional(0);
  return container->elements.empty() ? Value() : container->elements[0];
}

Value optional_element(const Call& call) {
  if (!held_by(call)) throw InputError("its optional input is empty");
  return held_by(call);
}

}  // namespace

void add_containers(Operators& ops) {
  ops.add("SequenceEmpty", [](const Call& c) { return sequence_of(c, {}); });
  ops.add("SequenceConstruct", [](const Call& c) { return sequence_of(c, c.inputs()); });
  ops.add("SequenceLength",
          [](const Call& c) { return c.builder().constant(Tensor::of_ints({std::ssize(elements_of(c))}, {})); });
  ops.add("SequenceAt", sequence_at);
  ops.add("SequenceInsert", sequence_insert);
  ops.add("SequenceErase", sequence_erase);
  ops.add("SequenceMap", sequence_map);
  ops.add("SplitToSequence", split_to_sequence);
  ops.add("ConcatFromSequence", [](const Call& c) {
    return c.flag("new_axis") ? stack(elements_of(c), c.integer("axis", 0))
                              : concat(elements_of(c), c.integer("axis", 0));
  });
  ops.add("Optional", [](const Call& c) {
    return c.lowering().contain({c.optional(0) ? Values{c[0]} : Values{}, true});
  });
  ops.add("OptionalHasElement", [](const Call& c) { return filled(c.builder(), held_by(c) ? 1 : 0, DType::kBool); });
  ops.add("OptionalGetElement", optional_element);
}

}  // namespace halfwise
