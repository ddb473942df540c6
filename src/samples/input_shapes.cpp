#include "samples/input_shapes.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace halfwise {
namespace {

std::pair<std::string, Dims> parse_entry(const std::string& entry) {
  const auto malformed = [&] {
    return InputError("'{}' is not an input and a shape; write it as in image:1x3x1024x1024", entry);
  };
  const auto [name, sizes] = name_and_rest(entry);
  if (name.empty()) throw malformed();
  Dims shape;
  if (sizes == "scalar") return {name, shape};
  for (const std::string& size : split(sizes, 'x')) {
    const auto [end, error] = std::from_chars(size.data(), size.data() + size.size(), shape.emplace_back());
    if (error != std::errc() || end != size.data() + size.size() || shape.back() < 1) throw malformed();
  }
  check_rank(shape.size(), fmt::format("the shape for '{}'", name));
  return {name, shape};
}

}  // namespace

std::vector<Dims> open_shapes(const std::vector<Port>& inputs, const std::string& shapes,
                              const std::vector<Dims>& otherwise) {
  std::vector<std::optional<Dims>> wanted(inputs.size());
  std::map<std::string, int64_t> named_axes;
  for (const std::string& entry : shapes.empty() ? std::vector<std::string>() : split(shapes, ',')) {
    const auto [name, shape] = parse_entry(entry);
    bool found = false;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Port& port = inputs[index];
      if (!matches(name, port.name)) continue;
      found = true;
      if (wanted[index] && name != port.name) continue;  // an exact name beats a pattern
      bool fits = shape.size() == (port.shape          ? port.shape->size()
                                   : otherwise.empty() ? shape.size()
                                                       : otherwise[index].size());
      for (size_t axis = 0; fits && port.shape && axis < shape.size(); ++axis) {
        const Axis& declared = (*port.shape)[axis];
        fits = declared.size.value_or(shape[axis]) == shape[axis];
        if (!declared.size && !declared.name.empty() && declared.name != "?") named_axes[declared.name] = shape[axis];
      }
      if (!fits) {
        throw InputError("the input '{}' takes the shape {}, and not {}; change only its dynamic axes", port.name,
                         port.shape_text(), to_string(shape));
      }
      wanted[index] = shape;
    }
    if (!found) throw InputError("the model has no input '{}'; `halfwise inspect` lists its inputs", name);
  }

  std::vector<Dims> resolved;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = inputs[index];
    Dims& shape = resolved.emplace_back(wanted[index].value_or(otherwise.empty() ? Dims() : otherwise[index]));
    if (wanted[index]) continue;
    if (otherwise.empty() && !port.shape) shape = {-1};
    if (otherwise.empty() && port.shape) {
      for (const Axis& axis : *port.shape) shape.push_back(axis.size.value_or(-1));
    }
    for (size_t axis = 0; port.shape && axis < shape.size(); ++axis) {
      const auto grown = named_axes.find((*port.shape)[axis].name);
      if (grown != named_axes.end()) shape[axis] = grown->second;
    }
  }
  return resolved;
}

std::vector<Dims> resolve_shapes(const std::vector<Port>& inputs, const std::string& shapes,
                                 const std::vector<Dims>& otherwise, bool batch_of_one) {
  std::vector<Dims> resolved = open_shapes(inputs, shapes, otherwise);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = inputs[index];
    Dims& shape = resolved[index];
    if (batch_of_one && port.shape && !shape.empty() && shape[0] == -1) shape[0] = 1;
    if (std::ranges::count(shape, -1) == 0) continue;
    throw InputError(
        "the input '{}' has the dynamic shape {}; give its sizes as in --shapes {}:1x3x224x224, or give --inputs",
        port.name, port.shape_text(), port.name);
  }
  return resolved;
}

std::pair<std::string, std::string> name_and_rest(const std::string& entry) {
  const size_t colon = entry.rfind(':');
  if (colon == std::string::npos) return {"", entry};
  const bool quoted = colon > 2 && entry[0] == '\'' && entry[colon - 1] == '\'';
  return {quoted ? entry.substr(1, colon - 2) : entry.substr(0, colon), entry.substr(colon + 1)};
}

}  // namespace halfwise
