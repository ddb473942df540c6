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
  bool binds_layers = false;                  // a trtexec without strong typing is told the type of each layer
  bool times = false;                         // trtexec also times the first sample
};

class Bundle {
 public:
  /// For `deployed` on `samples` of `inputs`, which must outlive this. `file` has just that model, or is empty.
  Bundle(std::filesystem::path folder, const std::filesystem::path& file, const Model& deployed,
         const std::vector<Port>& inputs, const std::vector<Sample>& samples, RuntimeChoice runtime);

  enum class Progress : uint8_t {
    kNotRun,  // or not yet written for this model, these samples and this runtime
    kFailed,  // the script began, and did not reach its end
    kDone,
  };

  /// Whether the folder was written for this model and these samples, in this order.
  [[nodiscard]] bool has_same_data() const;
  /// Throws InputError if the script ran to its end for another model, other samples, another runtime or other flags.
  [[nodiscard]] Progress progress() const;
  /// Throws InputError if the folder holds something else than a bundle. First, `check` is given each file that would
  /// be replaced or removed, here or by the script.
  void write(const std::function<void(const std::filesystem::path&)>& check) const;

  [[nodiscard]] std::filesystem::path script() const { return folder_ / "run.sh"; }
  [[nodiscard]] std::filesystem::path outputs() const { return folder_ / "outputs"; }
  [[nodiscard]] std::filesystem::path times() const { return folder_ / "times.json"; }
  /// What the script says that it ran.
  [[nodiscard]] std::string runtime_name() const;

 private:
  [[nodiscard]] std::string trtexec_script() const;
  void write_model() const;
  /// As the runtime gets it: trtexec cannot be given one with a comma.
  [[nodiscard]] std::string input_name(const std::string& name) const;
  /// The two lines of the fingerprint.
  [[nodiscard]] std::string data_line() const;
  [[nodiscard]] std::string runtime_line() const;
  /// Of the folder's, or empty.
  [[nodiscard]] std::string stored_line(size_t index) const;
  [[nodiscard]] bool has_same_runtime() const;

  std::filesystem::path folder_;
  std::optional<MappedFile> file_;
  const Model& deployed_;
  const std::vector<Port>& inputs_;
  const std::vector<Sample>& samples_;
  RuntimeChoice runtime_;
};

}  // namespace halfwise
