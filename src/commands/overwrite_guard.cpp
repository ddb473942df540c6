#include "commands/overwrite_guard.h"

#include "base/error.h"
#include "base/files.h"
#include "graph/onnx_file.h"

namespace halfwise {
namespace {

namespace fs = std::filesystem;

struct Destination {
  const char* flag;
  fs::path path;
  bool may_be_folder = false;
};

std::vector<Destination> destinations_in(const Options& options) {
  std::vector<Destination> all = {{"-o", options.output},
                                  {"--save-outputs", options.save_outputs, true},
                                  {"--save-plan", options.save_plan},
                                  {"--json", options.json},
                                  {"--html", options.html},
                                  {"--save-inputs", options.save_inputs, true}};
  std::erase_if(all, [](const Destination& destination) { return destination.path.empty(); });
  return all;
}

bool is_same_file(const fs::path& left, const fs::path& right) {
  std::error_code missing;
  return equivalent(left, right, missing);
}

fs::path file_of(const ModelFile& model) { return model.bytes.empty() ? model.path : fs::path(); }

}  // namespace

void check_destination(const Options& options, const fs::path& output) {
  const auto is_among = [&](const fs::path& inputs) {
    return is_same_file(output, inputs) ||
           (output.extension() == ".npz" && is_same_file(absolute(output).parent_path(), inputs));
  };
  if (is_same_file(output, file_of(options.model)) || std::ranges::any_of(options.inputs.paths, is_among))
    throw InputError("'{}' is among the files that this command reads; write to another path", output.string());
  check_writable(output);
}

void check_destinations(const Options& options) {
  const auto place = [](const fs::path& path) { return weakly_canonical(absolute(path)); };
  std::vector<fs::path> taken = {file_of(options.other), file_of(options.observed_model), options.plan,
                                 options.layer_info, options.data_loader_script};
  for (const Data* data :
       {&options.observed, &options.observed_inputs, &options.criteria.labels, &options.load_outputs})
    taken.insert(taken.end(), data->paths.begin(), data->paths.end());
  for (const auto& [flag, path, may_be_folder] : destinations_in(options)) {
    if (!may_be_folder) check_destination(options, path);
    for (const fs::path& other : taken) {
      if (!other.empty() && place(other) == place(path))
        throw InputError("{} would overwrite '{}'; give it a path of its own", flag, other.string());
    }
    taken.push_back(path);
  }
}

void protect_data(const Options& options, const Model& model) {
  for (const fs::path& file : model.data_files) {
    std::error_code missing;
    // A large model's weights go beside it. 16-bit copies and repairs can make it larger than it was.
    const bool may_be_large = file_size(file, missing) > kMostInlineBytes / 4;
    for (const Destination& destination : destinations_in(options)) {
      const std::string output = destination.path.string();
      if (is_same_file(file, output) || (may_be_large && is_same_file(file, output + ".data")))
        throw InputError(
            "writing '{}' would replace '{}', which holds the weights of a model that this command reads; write to "
            "another path",
            output, file.string());
    }
  }
}

}  // namespace halfwise
