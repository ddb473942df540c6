#include "samples/loader_script.h"

#include "base/error.h"
#include "base/shell.h"
#include "base/text.h"

namespace halfwise {
namespace {

constexpr std::string_view kLoader = R"py(
import os, runpy, sys, zipfile
import numpy

file, function, folder = sys.argv[1:]
sys.argv = [file]
sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
names = runpy.run_path(file)
if function not in names:
    sys.exit(f"{file} has no function {function}")
for number, feed in enumerate(names[function]()):
    with zipfile.ZipFile(os.path.join(folder, f"loaded-{number:05}.npz"), "w") as archive:
        for name, value in feed.items():
            array = numpy.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                numpy.lib.format.write_array(member, array, allow_pickle=False)
if not os.listdir(folder):
    sys.exit(f"{function} in {file} yields nothing")
)py";

}  // namespace

void run_loader_script(const std::string& script, const std::filesystem::path& folder) {
  const size_t colon = std::filesystem::exists(script) ? std::string::npos : script.rfind(':');
  const std::string file = script.substr(0, colon);
  if (!std::filesystem::exists(file))
    throw InputError("there is no script '{}'; check the path of --data-loader-script", file);
  const std::string line = fmt::format(
      "\"${{HALFWISE_PYTHON:-python3}}\" -c {} {} {} {}", shell_word(kLoader), shell_word(file),
      shell_word(colon == std::string::npos ? "load_data" : script.substr(colon + 1)), shell_word(folder.string()));
  if (run_shell(line, "Python, which HALFWISE_PYTHON may name") != 0)
    throw InputError("the script '{}' failed, as it says above; it must yield a dict of arrays for each sample", file);
}

}  // namespace halfwise
