// Files of named arrays, whichever tool wrote them.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "halfwise/data.h"
#include "tensor/tensor.h"

namespace halfwise {

/// The inputs or the outputs of one run. An array that has no name is called "arr_0".
struct ArraySet {
  std::string name;    // a file's, with the run's number if it holds several
  std::string source;  // for errors
  std::vector<NamedTensor> arrays;
};

enum class Side : uint8_t { kInputs, kOutputs };

/// Reads an .npz or .npy file, Polygraphy's or trtexec's JSON, or an ONNX test_data_set folder; or else all of one of
/// these kinds in a folder, in name order. `side` chooses among the files of a test data set.
std::vector<ArraySet> load_array_sets(const std::filesystem::path& path, Side side);

/// Likewise for each of the paths, and then copies of the arrays in memory.
std::vector<ArraySet> load_array_sets(const Data& data, Side side);

/// Throws InputError if halfwise lacks the array's type.
Tensor copy_of(const Array& array);
/// Valid while the tensor's storage is.
Array view_of(const std::string& name, const Tensor& tensor);

/// Whether the folder is a test data set, or holds some.
bool has_test_sets(const std::filesystem::path& folder);

/// Whether the path is, by its name, one that load_array_sets reads and not a model.
bool names_arrays(const std::filesystem::path& path);

/// To a .json file as Polygraphy has it. Otherwise one set goes to an .npz file, and several to a folder of them.
/// `check` is given each file before it is written.
void save_array_sets(const std::vector<ArraySet>& sets, const std::filesystem::path& path, Side side,
                     const std::function<void(const std::filesystem::path&)>& check);

/// The files in a folder that have one of these lower-case extensions and are not hidden, in name order.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder,
                                            std::initializer_list<std::string_view> extensions);
bool has_extension(const std::filesystem::path& path, std::initializer_list<std::string_view> extensions);

}  // namespace halfwise
