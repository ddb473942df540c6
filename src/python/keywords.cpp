#include "python/keywords.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cli/arguments.h"
#include "samples/arrays.h"

namespace halfwise {
namespace {

namespace nb = nanobind;

/// Text comes as bytes, since a path need not be UTF-8.
std::string_view text_in(nb::handle value) {
  const auto bytes = nb::cast<nb::bytes>(value);
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> texts_in(nb::handle values) {
  std::vector<std::string> texts;
  for (const nb::handle value : values) texts.emplace_back(text_in(value));
  return texts;
}

nb::list to_dicts(const Arrays& runs) {
  nb::list list;
  for (const std::vector<Array>& run : runs) {
    const nb::dict arrays;
    for (const Array& array : run) arrays[to_str(array.name)] = to_numpy(copy_of(array));
    list.append(arrays);
  }
  return list;
}

/// Sets a field from a value that is not text.
struct TypedValue {
  nb::handle value;

  template <class T>
  void operator()(T* field) const {
    if constexpr (std::is_arithmetic_v<T> || requires { **field + 1; }) {
      *field = nb::cast<T>(value);
    } else {
      throw nb::cast_error();
    }
  }
  void operator()(std::vector<double>* numbers) const {
    *numbers =
        nb::isinstance<nb::list>(value) ? nb::cast<std::vector<double>>(value) : std::vector{nb::cast<double>(value)};
  }
  void operator()(ByOutput<double>* numbers) const {
    if (!nb::isinstance<nb::dict>(value)) (*numbers)[""] = nb::cast<double>(value);
    for (const auto& [name, number] : nb::isinstance<nb::dict>(value) ? nb::borrow<nb::dict>(value) : nb::dict())
      (*numbers)[nb::cast<std::string>(name)] = nb::cast<double>(number);
  }
  void operator()(ModelFile* model) const { *model = {text_in(value[0]), text_in(value[1])}; }
  void operator()(const TextField& /*field*/) const { throw nb::cast_error(); }
};

}  // namespace

std::vector<Flag> KeywordOptions::flags_of(Command command, Scope scope, Options& options) {
  std::vector<Flag> flags = (scope & kSession) != 0 ? session_flags(command, options) : std::vector<Flag>();
  if ((scope & kCall) != 0) std::ranges::move(command_flags(command, options), std::back_inserter(flags));
  return flags;
}

void KeywordOptions::set(Command command, Scope scope, const nb::dict& keywords) {
  const std::vector<Flag> flags = flags_of(command, scope, options);
  for (const auto& [key, value] : keywords) {
    const auto name = nb::cast<std::string>(key);
    const auto flag = std::ranges::find(flags, name, &Flag::keyword);
    try {
      if (flag != flags.end()) {
        set(*flag, value);
      } else if (name == "flags") {
        parse_flags(texts_in(value), flags);
      } else if (name == "score" && (scope & kSession) != 0) {
        set_metric(value[0], nb::cast<double>(value[1]));
      } else {
        const char* advice = scope == kCall ? "; the samples, tolerances and device belong to the Session" : "";
        throw nb::type_error(
            fmt::format("there is no option '{}' here{}", name == "score" ? "metric" : name, advice).c_str());
      }
    } catch (const nb::cast_error&) {
      throw nb::type_error(fmt::format("the option '{}' cannot be {}", name, nb::repr(value).c_str()).c_str());
    }
  }
}

void KeywordOptions::set(const Flag& flag, nb::handle value) {
  if (Data* const* data = std::get_if<Data*>(&flag.field)) return set_data(**data, value);
  if (nb::isinstance<nb::list>(value) && nb::len(value) == 0) return;
  if (nb::isinstance<nb::list>(value) && nb::isinstance<nb::bytes>(value[0]))
    return parse_values(texts_in(value), flag);
  std::visit(TypedValue{value}, flag.field);
}

void KeywordOptions::set_data(Data& data, nb::handle value) {
  for (const nb::handle item : value) {
    if (nb::isinstance<nb::bytes>(item)) {
      data.paths.emplace_back(text_in(item));
      continue;
    }
    std::vector<Array>& sample = data.arrays.emplace_back();
    for (const auto& [name, array] : nb::cast<nb::dict>(item))
      sample.push_back(view_of(nb::cast<std::string>(name), arrays_.emplace_back(nb::cast<HostArray>(array))));
  }
}

void KeywordOptions::set_metric(nb::handle function, double least) {
  kept_.push_back(nb::borrow(function));
  const auto score = [function](const Arrays& outputs, const Arrays& reference) {
    const nb::gil_scoped_acquire acquire;
    return nb::cast<double>(nb::float_(function(to_dicts(outputs), to_dicts(reference))));
  };
  options.criteria.metrics.push_back({.kind = Metric::Kind::kFunction, .least = least, .function = score});
}

}  // namespace halfwise
