// A folder with all that it takes to run a model under the user's own runtime, here or on another machine.
#pragma once

#include "measure/job.h"

namespace halfwise {

struct RuntimeChoice {
  std::string trtexec;   // the program; by default the one on the path, or in TensorRT's usual folder
  std::string provider;  // if this is set, ONNX Runtime runs the model with it
  bool no_tf32 = false;
};

class Bundle {
 public:
  /// For `deployed`, the model in `file`, on the job's samples.
  Bundle(std::filesystem::path folder, const Job& job, std::filesystem::path file, const Model& deployed,
         RuntimeChoice runtime);

  /// Whether the script has run to its end. Throws InputError if it did so for another model, samples or flags.
  [[nodiscard]] bool has_outputs() const;
  /// Throws InputError if the folder holds something else than a bundle.
  void write() const;

  [[nodiscard]] std::filesystem::path script() const { return folder_ / "run.sh"; }
  [[nodiscard]] std::filesystem::path outputs() const { return folder_ / "outputs"; }
  /// What the script says that it ran.
  [[nodiscard]] std::string runtime_name() const;

 private:
  [[nodiscard]] std::string trtexec_script() const;
  [[nodiscard]] std::string fingerprint() const;

  std::filesystem::path folder_;
  const Job& job_;
  std::filesystem::path file_;
  const Model& deployed_;
  RuntimeChoice runtime_;
};

}  // namespace halfwise
