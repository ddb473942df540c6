#include "compare/user_check.h"

#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

#include "graph/onnx_file.h"
#include "samples/npz.h"
#include "tensor/error.h"
#include "tensor/words.h"

namespace halfwise {

namespace fs = std::filesystem;

UserCheck::UserCheck(std::string command) : command_(std::move(command)) {
  if (command_.find("{model}") == std::string::npos)
    throw InputError("the --check command has no {{model}}; put that where it takes the model's path");
  std::string pattern = (fs::temp_directory_path() / "halfwise-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr)
    throw InputError("cannot make a folder like '{}' for --check; set TMPDIR to a place with room", pattern);
  folder_ = pattern;
}

UserCheck::~UserCheck() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

bool UserCheck::passes(const fs::path& model, const fs::path& inputs) const {
  std::string line;
  for (std::string_view rest = command_; !rest.empty();) {
    const bool is_model = rest.starts_with("{model}");
    const bool is_path = is_model || rest.starts_with("{inputs}");
    line += is_path ? shell_word((is_model ? model : inputs).string()) : std::string(1, rest[0]);
    rest.remove_prefix(is_path ? rest.find('}') + 1 : 1);
  }
  const int status = std::system(("exec >&2 </dev/null\n" + line).c_str());
  constexpr int kNotExecutable = 126;
  constexpr int kNotFound = 127;
  if (status == -1 ||
      (WIFEXITED(status) && (WEXITSTATUS(status) == kNotExecutable || WEXITSTATUS(status) == kNotFound)))
    throw InputError("the shell cannot run the --check command `{}`; check the program's name and path", line);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT) throw InputError("the --check command was interrupted");
  return status == 0;
}

bool UserCheck::passes(const Model& model, const fs::path& inputs) const {
  save_model(model, folder_ / "model.onnx");
  return passes(folder_ / "model.onnx", inputs);
}

bool UserCheck::passes(const Model& model, const std::vector<NamedTensor>& inputs) const {
  save_npz(inputs, folder_ / "inputs.npz");
  return passes(model, folder_ / "inputs.npz");
}

}  // namespace halfwise
