#include "executors/user_check.h"

#include "base/error.h"
#include "base/text.h"
#include "graph/onnx_file.h"
#include "samples/npz.h"

namespace halfwise {

namespace fs = std::filesystem;

UserCheck::UserCheck(std::string command) : command_(std::move(command)) {
  if (command_.find("{model}") == std::string::npos)
    throw InputError("the --check command has no {{model}}; put that where it takes the model's path");
}

bool UserCheck::passes(const fs::path& model, const fs::path& inputs) const {
  std::string line;
  for (std::string_view rest = command_; !rest.empty();) {
    const bool is_model = rest.starts_with("{model}");
    const bool is_path = is_model || rest.starts_with("{inputs}");
    line += is_path ? shell_word((is_model ? model : inputs).string()) : std::string(1, rest[0]);
    rest.remove_prefix(is_path ? rest.find('}') + 1 : 1);
  }
  return run_shell(line, fmt::format("the --check command `{}`", line)) == 0;
}

bool UserCheck::passes(const Model& model, const fs::path& inputs) const {
  save_model(model, folder_.path() / "model.onnx");
  return passes(folder_.path() / "model.onnx", inputs);
}

bool UserCheck::passes(const Model& model, const std::vector<NamedTensor>& inputs) const {
  save_npz(inputs, folder_.path() / "inputs.npz");
  return passes(model, folder_.path() / "inputs.npz");
}

fs::path UserCheck::path_of(const Data& given, const std::vector<ArraySet>& samples) const {
  if (given.paths.size() == 1 && given.arrays.empty()) return given.paths[0];
  fs::path folder = folder_.path() / "inputs";
  make_folder(folder);
  if (command_.find("{inputs}") != std::string::npos)
    save_array_sets(samples, folder, Side::kInputs, [](const fs::path&) {});
  return folder;
}

}  // namespace halfwise
