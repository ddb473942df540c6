#include "samples/arrays.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/shell.h"
#include "graph/onnx_file.h"
#include "samples/json_arrays.h"
#include "samples/npy.h"
#include "samples/npz.h"

namespace halfwise {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries_of(const fs::path& folder, const std::function<bool(const fs::path&)>& wanted) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!entry.path().filename().string().starts_with('.') && wanted(entry.path())) paths.push_back(entry.path());
  }
  if (error) throw InputError("cannot read the folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(paths);
  return paths;
}

fs::path test_file(const fs::path& folder, Side side, size_t index) {
  return folder / fmt::format("{}_{}.pb", side == Side::kInputs ? "input" : "output", index);
}

std::vector<fs::path> test_sets_in(const fs::path& folder, Side side) {
  std::error_code missing;
  return entries_of(folder, [&](const fs::path& entry) { return fs::exists(test_file(entry, side, 0), missing); });
}

ArraySet load_test_set(const fs::path& folder, Side side) {
  ArraySet set{(folder / "").parent_path().filename().string(), folder.string(), {}};
  for (size_t index = 0; fs::exists(test_file(folder, side, index)); ++index) {
    NamedTensor& array = set.arrays.emplace_back(load_tensor(test_file(folder, side, index)));
    if (array.name.empty()) array.name = fmt::format("arr_{}", index);
  }
  return set;
}

std::vector<ArraySet> load_array_file(const fs::path& file) {
  if (has_extension(file, {".json"})) return load_json_runs(file)[0].sets;
  ArraySet set{file.filename().string(), file.string(), {}};
  if (has_extension(file, {".npy"})) {
    set.arrays = {{"arr_0", parse_npy(map_file(file, "the array").text(), fmt::format("'{}'", file.string()))}};
  } else {
    set.arrays = load_npz(file);
  }
  return {set};
}

}  // namespace

bool has_extension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::find(extensions, extension) != extensions.end();
}

std::vector<fs::path> files_in(const fs::path& folder, std::initializer_list<std::string_view> extensions) {
  return entries_of(folder, [&](const fs::path& path) { return has_extension(path, extensions); });
}

bool has_test_sets(const fs::path& folder) {
  std::error_code missing;
  return fs::exists(test_file(folder, Side::kInputs, 0), missing) || !test_sets_in(folder, Side::kInputs).empty();
}

bool names_arrays(const fs::path& path) {
  std::error_code missing;
  return has_extension(path, {".npz", ".npy", ".json"}) || fs::is_directory(path, missing);
}

std::vector<ArraySet> load_array_sets(const fs::path& path, Side side) {
  std::error_code missing;
  if (!fs::is_directory(path, missing)) return load_array_file(path);
  if (fs::exists(test_file(path, side, 0), missing)) return {load_test_set(path, side)};
  std::vector<fs::path> files = files_in(path, {".npz"});
  if (files.empty()) files = test_sets_in(path, side);
  for (const std::string_view extension : {".npy", ".json"}) {
    if (files.empty()) files = files_in(path, {extension});
  }
  if (files.empty()) {
    throw InputError(
        "there is no .npz file in '{}', and no other kind of sample; save each there with numpy.savez(file, **arrays)",
        path.string());
  }
  std::vector<ArraySet> sets;
  for (const fs::path& file : files) std::ranges::move(load_array_sets(file, side), std::back_inserter(sets));
  return sets;
}

std::vector<ArraySet> load_array_sets(const Data& data, Side side) {
  std::vector<ArraySet> sets;
  for (const fs::path& path : data.paths) std::ranges::move(load_array_sets(path, side), std::back_inserter(sets));
  for (const std::vector<Array>& arrays : data.arrays) {
    const std::string name = fmt::format("sample-{:05}", sets.size());
    ArraySet& set = sets.emplace_back(ArraySet{name, name, {}});
    for (const Array& array : arrays) set.arrays.push_back({array.name.empty() ? "arr_0" : array.name, copy_of(array)});
  }
  return sets;
}

Tensor copy_of(const Array& array) {
  const DType dtype = dtype_named(array.type);
  if (dtype == DType::kUndefined)
    throw InputError("the array '{}' has the type '{}'; give floats, integers or booleans", array.name, array.type);
  Tensor tensor(dtype, array.shape);
  std::copy_n(static_cast<const std::byte*>(array.data), tensor.byte_size(), tensor.bytes());
  return tensor;
}

Array view_of(const std::string& name, const Tensor& tensor) {
  return {name, std::string(name_of(tensor.dtype())), tensor.shape(), tensor.bytes()};
}

void save_array_sets(const std::vector<ArraySet>& sets, const fs::path& path, Side side,
                     const std::function<void(const fs::path&)>& check) {
  const bool as_json = has_extension(path, {".json"});
  if (!fs::is_directory(path) && (as_json || sets.size() == 1)) {
    check(path);
    return as_json ? write_file(path, polygraphy_json(sets, side)) : save_npz(sets[0].arrays, path);
  }
  make_folder(path);
  std::set<fs::path> taken;
  for (const ArraySet& set : sets) {
    fs::path file = path / fs::path(set.name).replace_extension(".npz");
    while (!taken.insert(file).second) file += ".npz";
    check(file);
    save_npz(set.arrays, file);
  }
}

}  // namespace halfwise
