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

ArraySet load_test_set(const fs::path& folder, Side side) {
  ArraySet set{name_under(folder, folder), folder.string(), {}};
  for (const fs::path& file : test_set_files(folder, side)) {
    NamedTensor& array = set.arrays.emplace_back(load_tensor(file));
    if (array.name.empty()) array.name = fmt::format("arr_{}", set.arrays.size() - 1);
  }
  return set;
}

std::vector<ArraySet> load_array_file(const fs::path& file, SampleFormat format, Side side) {
  if (format == SampleFormat::kTestSet) return {load_test_set(file, side)};
  if (format == SampleFormat::kJson) return load_json_runs(file)[0].sets;
  ArraySet set{file.filename().string(), file.string(), {}};
  if (format == SampleFormat::kNpy) {
    set.arrays = {{"arr_0", parse_npy(map_file(file, "the array").text(), fmt::format("'{}'", file.string()))}};
  } else {
    set.arrays = load_npz(file, &set.unreadable);
    if (set.arrays.empty() && !set.unreadable.empty()) throw InputError("{}", set.unreadable.begin()->second);
  }
  return {set};
}

}  // namespace

bool names_arrays(const fs::path& path) {
  std::error_code missing;
  return has_extension(path, {".npz", ".npy", ".json"}) || fs::is_directory(path, missing);
}

std::vector<ArraySet> load_array_sets(const fs::path& path, Side side) {
  const SampleFiles files = find_sample_files(path, side, false);
  if (files.paths.empty()) {
    throw InputError(
        "there is no .npz file in '{}', and no other kind of sample; save each there with numpy.savez(file, **arrays)",
        path.string());
  }
  std::vector<ArraySet> sets;
  for (const fs::path& file : files.paths) {
    for (ArraySet& set : load_array_file(file, files.format, side)) {
      set.name = (fs::path(name_under(path, file)).parent_path() / set.name).string();
      sets.push_back(std::move(set));
    }
  }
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
  std::vector<fs::path> files;
  files.reserve(sets.size());
  for (const ArraySet& set : sets) {
    fs::path file = path / (file_stem_of(set.name) + ".npz");
    while (!taken.insert(file).second) file += ".npz";
    check(files.emplace_back(file));
  }
  for (size_t index = 0; index < sets.size(); ++index) save_npz(sets[index].arrays, files[index]);
}

std::string numbered_name(const fs::path& name, size_t number) {
  return fmt::format("{}-{:04}{}", fs::path(name).replace_extension().string(), number, name.extension().string());
}

std::string file_stem_of(std::string name) {
  name = fs::path(name).replace_extension().string();
  std::ranges::replace(name, '/', '-');
  return name;
}

}  // namespace halfwise
