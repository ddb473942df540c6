#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "cli/value_grammars.h"
#include "cli/version.h"

namespace halfwise {
namespace {

using Words = std::vector<std::string>;

/// What each command does, and an example.
constexpr std::array<std::pair<const char*, const char*>, kCommandNames.size()> kCommandHelp = {{
    {"Write the fastest mixed-precision model that passes", "model.onnx --inputs samples/ --atol 0.01 -o mixed.onnx"},
    {"Name the causes of the error in FP16", "model.onnx --inputs samples/ --atol 0.01"},
    {"Compare the model in FP32 with itself in plain FP16, or with another file",
     "model.onnx mixed.onnx --inputs samples/ --atol 0.01"},
    {"Run a model under your own trtexec or ONNX Runtime, and judge its outputs",
     "model.onnx mixed.onnx --inputs samples/ --atol 0.01"},
    {"Run the model in its own types, or in plain --precision",
     "mixed.onnx --inputs sample.npz --save-outputs outputs.npz"},
    {"Tune the model for this GPU, and save it as an engine",
     "mixed.onnx --minShapes x:1x3x128x128 --optShapes x:1x3x512x512 --maxShapes x:4x3x1024x1024 -o mixed.engine"},
    {"Time an engine, or the model in its own types or in plain --precision",
     "mixed.engine --shapes x:1x3x512x512 --profile"},
    {"Show the inputs, outputs, types, casts and weights at risk", "model.onnx"},
}};

/// Binds a field of any type to a new option.
struct Binding {
  CLI::App& app;
  const std::string& names;

  template <class T>
  CLI::Option* operator()(T* field) const {
    return app.add_option(names, *field);
  }
  CLI::Option* operator()(bool* field) const { return app.add_flag(names, *field); }

  CLI::Option* operator()(std::optional<uint64_t>* bytes) const {
    std::map<std::string, double> mebibytes;
    for (const auto& [prefix, size] : {std::pair("k", 0x1p-10), {"m", 1}, {"g", 0x1p10}, {"t", 0x1p20}}) {
      for (const char* suffix : {"", "b", "ib"}) mebibytes[fmt::format("{}{}", prefix, suffix)] = size;
    }
    const auto take = [bytes](double size) { *bytes = std::fmin(std::fmax(size * 0x1p20, 0), 0x1p62); };
    const auto rule = static_cast<CLI::AsNumberWithUnit::Options>(CLI::AsNumberWithUnit::CASE_INSENSITIVE |
                                                                  CLI::AsNumberWithUnit::UNIT_REQUIRED);
    return app.add_option_function<double>(names, take)
        ->transform(CLI::AsNumberWithUnit(mebibytes, rule).description(""));
  }

  CLI::Option* operator()(const TextField& field) const {
    CLI::Option* option = app.add_option_function<Words>(
        names, [take = field.take](const Words& values) { std::ranges::for_each(values, take); });
    if (!field.repeats) option->expected(1);
    return field.choices.empty() ? option : option->check(CLI::IsMember(field.choices).description(""));
  }

  CLI::Option* operator()(std::filesystem::path* path) const {
    return text([path](const std::string& word) { *path = word; });
  }
  CLI::Option* operator()(ModelFile* model) const { return (*this)(&model->path); }
  CLI::Option* operator()(Data* data) const {
    return text([data](const std::string& word) { data->paths.emplace_back(word); }, true);
  }
  CLI::Option* operator()(ByOutput<double>* numbers) const {
    return text([flag = names, numbers](const std::string& word) { parse_number(flag, word, *numbers); }, true);
  }

  CLI::Option* text(std::function<void(const std::string&)> take, bool repeats = false) const {
    return (*this)(TextField{std::move(take), {}, repeats});
  }
};

/// A list takes one value each time that its flag is given.
CLI::Option* add_flag(CLI::App& app, const Flag& flag) {
  CLI::Option* option = std::visit(Binding{app, flag.names}, flag.field);
  if (flag.splits_at_commas) option->delimiter(',');
  return option->description(flag.help)->allow_extra_args(false)->type_name(flag.type_name)->group(flag.group);
}

void parse(CLI::App& app, const Words& words) {
  const Words repeated = with_flags_repeated(words);
  app.parse(Words(repeated.rbegin(), repeated.rend()));  // as CLI11 wants them
}

}  // namespace

std::optional<Command> parse_arguments(const Words& words, Options& options) {
  CLI::App app("Finds why an ONNX model fails in FP16, and writes a mixed-precision model that passes.", "halfwise");
  app.set_version_flag("--version", version_text, "Show the version, and the back ends that were found");
  app.footer("Exit status: 0 within the tolerance, 1 not within it, 2 bad usage or input, 3 a fault in halfwise.");
  app.require_subcommand(0, 1);
  std::optional<Command> chosen;
  for (size_t index = 0; index < kCommandNames.size(); ++index) {
    const auto command = static_cast<Command>(index);
    CLI::App& parser = *app.add_subcommand(kCommandNames[index], kCommandHelp[index].first);
    parser.footer(fmt::format("Example:\n  halfwise {} {}", kCommandNames[index], kCommandHelp[index].second));
    parser.preparse_callback([&chosen, command](size_t) { chosen = command; });
    for (const auto flags_of : {session_flags, command_flags}) {
      for (const Flag& flag : flags_of(command, options))
        add_flag(parser, flag)->required(flag.keyword() == "model" || flag.keyword() == "output");
    }
  }
  try {
    parse(app, words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; see `halfwise {}{}--help`", error.what(),
                     chosen ? kCommandNames[static_cast<size_t>(*chosen)] : "", chosen ? " " : "");
  }
  if (!chosen) throw InputError("name a command, such as fix or compare; see `halfwise --help`");
  return chosen;
}

void parse_flags(const Words& words, const std::vector<Flag>& flags) {
  CLI::App app;
  app.set_help_flag();
  for (const Flag& flag : flags) {
    if (flag.names.starts_with('-')) add_flag(app, flag);
  }
  try {
    parse(app, words);
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; `halfwise COMMAND --help` lists the flags", error.what());
  }
}

void parse_values(const Words& values, const Flag& flag) {
  CLI::App app;
  try {
    add_flag(app, flag)->add_result(values)->run_callback();
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; `halfwise COMMAND --help` describes it", error.what());
  }
}

}  // namespace halfwise
