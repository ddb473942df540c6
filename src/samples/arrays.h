// Files of named arrays, whichever tool wrote them.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "halfwise/data.h"
#include "samples/sample_files.h"
#include "tensor/tensor.h"

namespace halfwise {

/// The inputs or the outputs of one run. An array that has no name is called "arr_0".
struct ArraySet {
  std::string name;    // a file's, with the run's number if it holds several
  std::string source;  // for errors
  std::vector<NamedTensor> arrays;
  /// The members that are not arrays of numbers, each with the error for a reader that needs it.
  std::map<std::string, std::string> unreadable = {};
};

/// Reads the .npz and .npy files, Polygraphy's or trtexec's JSON, or ONNX test data sets that find_sample_files gives.
std::vector<ArraySet> load_array_sets(const std::filesystem::path& path, Side side);

/// Likewise for each of the paths, and then copies of the arrays in memory.
std::vector<ArraySet> load_array_sets(const Data& data, Side side);

/// Throws InputError if halfwise lacks the array's type.
Tensor copy_of(const Array& array);
/// Valid while the tensor's storage is.
Array view_of(const std::string& name, const Tensor& tensor);

/// Whether the path is, by its name, one that load_array_sets reads and not a model.
bool names_arrays(const std::filesystem::path& path);

/// To a .json file as Polygraphy has it. Otherwise one set goes to an .npz file, and several to a folder of them.
/// `check` is given each file before any is written.
void save_array_sets(const std::vector<ArraySet>& sets, const std::filesystem::path& path, Side side,
                     const std::function<void(const std::filesystem::path&)>& check);

/// For one of several samples from one file: "talk-0002.wav".
std::string numbered_name(const std::filesystem::path& name, size_t number);

/// A set's name as a file's, without the extension: "cat-0" for "cat/0.jpg".
std::string file_stem_of(std::string name);

}  // namespace halfwise
