#include "samples/loader_script.h"

#include "base/error.h"
#include "base/shell.h"
#include "base/text.h"
#include "scripts/data_loader_runner.h"

namespace halfwise {

void run_loader_script(const std::string& script, const std::filesystem::path& folder) {
  const size_t colon = std::filesystem::exists(script) ? std::string::npos : script.rfind(':');
  const std::string file = script.substr(0, colon);
  if (!std::filesystem::exists(file))
    throw InputError("there is no script '{}'; check the path of --data-loader-script", file);
  const std::string line = fmt::format(
      "\"${{HALFWISE_PYTHON:-python3}}\" -c {} {} {} {}", shell_word(scripts::data_loader_runner), shell_word(file),
      shell_word(colon == std::string::npos ? "load_data" : script.substr(colon + 1)), shell_word(folder.string()));
  if (run_shell(line, "Python, which HALFWISE_PYTHON may name") != 0)
    throw InputError("the script '{}' failed, as it says above; it must yield a dict of arrays for each sample", file);
}

}  // namespace halfwise
