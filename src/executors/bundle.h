// A folder with all that it takes to run a model under the user's own runtime, here or on another machine.
#pragma once
#include "base/files.h"
#include "halfwise/precision.h"
#include "samples/samples.h"

namespace halfwise {

struct RuntimeChoice {
  std::string trtexec;   // the program; by default the one on the path, or in TensorRT's usual folder
  std::string provider;  // if this is set, ONNX Runtime runs the model with it
  bool no_tf32 = false;
  std::optional<Precision> weak_typing = {};  // for trtexec to choose in
};

class Bundle {
 public:
  /// For `deployed`, the model in `file`, on `samples` of `inputs`. They must outlive this.
  Bundle(std::filesystem::path folder, const std::filesystem::path& file, const Model& deployed,
         const std::vector<Port>& inputs, const std::vector<Sample>& samples, RuntimeChoice runtime);

  /// Whether the script has run to its end. Throws InputError if it did so for another model, samples or flags.
  [[nodiscard]] bool has_outputs() const;
  /// Throws InputError if the folder holds something else than a bundle. `check` is given the path of the model
  /// before that is written.
  void write(const std::function<void(const std::filesystem::path&)>& check) const;

  [[nodiscard]] std::filesystem::path script() const { return folder_ / "run.sh"; }
  [[nodiscard]] std::filesystem::path outputs() const { return folder_ / "outputs"; }
  /// What the script says that it ran.
  [[nodiscard]] std::string runtime_name() const;

 private:
  [[nodiscard]] std::string trtexec_script() const;
  [[nodiscard]] std::string fingerprint() const;

  std::filesystem::path folder_;
  MappedFile file_;
  const Model& deployed_;
  const std::vector<Port>& inputs_;
  const std::vector<Sample>& samples_;
  RuntimeChoice runtime_;
};

}  // namespace halfwise
