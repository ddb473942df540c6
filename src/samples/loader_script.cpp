#include "samples/loader_script.h"

#include "base/error.h"
#include "base/shell.h"
#include "base/text.h"
#include "scripts/data_loader_runner.h"

namespace halfwise {

std::filesystem::path loader_script_file(const std::string& script) {
  return std::filesystem::exists(script) ? script : script.substr(0, script.rfind(':'));
}

void run_loader_script(const std::string& script, const std::filesystem::path& folder) {
  const std::string file = loader_script_file(script).string();
  if (!std::filesystem::exists(file))
    throw InputError("there is no script '{}'; check the path of --data-loader-script", file);
  const std::string line = fmt::format(
      "\"${{HALFWISE_PYTHON:-python3}}\" -c {} {} {} {}", shell_word(scripts::data_loader_runner), shell_word(file),
      shell_word(file == script ? "load_data" : script.substr(file.size() + 1)), shell_word(folder.string()));
  if (run_shell(line, "Python, which HALFWISE_PYTHON may name") != 0)
    throw InputError("the script '{}' failed, as it says above; it must yield a dict of arrays for each sample", file);
}

}  // namespace halfwise
