#include "samples/npz.h"

#include <zip.h>

#include <memory>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/files.h"
#include "base/limits.h"
#include "samples/npy.h"

namespace halfwise {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
constexpr std::string_view kSuffix = ".npy";

using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

/// Of a member once it is expanded, as the archive claims.
uint64_t claimed_size(zip_t* archive, zip_uint64_t index) {
  zip_stat_t status{};
  return zip_stat_index(archive, index, 0, &status) == 0 ? status.size : 0;
}

/// Expands no more than the array's header asks for.
std::string read_member(zip_t* archive, zip_uint64_t index, const std::string& source) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(archive, index, 0), zip_fclose);
  const auto damaged = [&] { return InputError("{} is damaged; save it again with numpy.savez", source); };
  std::string bytes;
  // Says whether there were so many. Memory follows the real data, and not the claim.
  const auto read_until = [&](size_t size) {
    constexpr size_t kPiece = 1 << 18;
    for (zip_int64_t count = 1; count > 0 && bytes.size() < size;) {
      const size_t have = bytes.size();
      bytes.resize(std::min(have + kPiece, size));
      count = member ? zip_fread(member.get(), bytes.data() + have, bytes.size() - have) : -1;
      if (count < 0) throw damaged();
      bytes.resize(have + count);
    }
    return bytes.size() == size;
  };
  constexpr size_t kLongestHeader = 1 << 17;
  if (!read_until(kLongestHeader)) return bytes;
  const size_t size = claimed_size(archive, index);
  check_npy_size(bytes, size, source);
  require_memory(size, 2, source);
  if (read_until(size + 1) || bytes.size() != size) throw damaged();  // the checksum is tested at the end
  return bytes;
}

std::string serialize_npz(const std::vector<NamedTensor>& arrays) {
  constexpr size_t kEmptyArchive = 22;  // libzip writes none
  if (arrays.empty()) return std::string("PK\5\6").append(kEmptyArchive - 4, '\0');
  std::vector<std::string> members;  // libzip reads them only as it closes the archive
  members.reserve(arrays.size());
  const Source buffer(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  Archive archive(buffer ? zip_open_from_source(buffer.get(), ZIP_TRUNCATE, nullptr) : nullptr, zip_discard);
  if (!archive) throw std::bad_alloc();
  zip_source_keep(buffer.get());
  const auto failure = [&] {
    return InputError("cannot make an .npz file: {}; save to a .json file", zip_strerror(archive.get()));
  };
  for (const auto& [name, tensor] : arrays) {
    const std::string& bytes = members.emplace_back(serialize_npy(tensor));
    zip_source_t* source = zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
    const std::string member = name + std::string(kSuffix);
    const zip_int64_t index = zip_file_add(archive.get(), member.c_str(), source, ZIP_FL_ENC_GUESS | ZIP_FL_OVERWRITE);
    if (index < 0) {
      zip_source_free(source);
      throw failure();
    }
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
  }
  if (zip_close(archive.get()) != 0) throw failure();
  std::ignore = archive.release();
  members.clear();
  zip_stat_t status{};
  if (zip_source_stat(buffer.get(), &status) != 0 || zip_source_open(buffer.get()) != 0) throw std::bad_alloc();
  std::string bytes(status.size, '\0');
  if (zip_source_read(buffer.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) throw std::bad_alloc();
  return bytes;
}

}  // namespace

std::vector<NamedTensor> load_npz(const std::filesystem::path& path, std::map<std::string, std::string>* unreadable) {
  return parse_npz(map_file(path, "the sample").text(), fmt::format("'{}'", path.string()), unreadable);
}

std::vector<NamedTensor> parse_npz(std::string_view bytes, const std::string& source,
                                   std::map<std::string, std::string>* unreadable) {
  zip_source_t* buffer = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  const Archive archive(bytes.empty() ? nullptr : zip_open_from_source(buffer, ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) {
    zip_source_free(buffer);
    throw InputError("{} is not an .npz file: {}", source,
                     mistaken_kind(bytes).value_or(
                         "it is cut short or in another format; save the inputs with numpy.savez(file, **inputs)"));
  }
  if (const auto kind = mistaken_kind(bytes)) throw InputError("{} is not an .npz file: {}", source, *kind);
  std::vector<NamedTensor> arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* member = zip_get_name(archive.get(), index, ZIP_FL_ENC_RAW);
    std::string name = member != nullptr ? member : "";
    if (name.starts_with("__MACOSX/") || name.ends_with('/')) continue;  // from archives that were zipped by hand

    const bool is_npy = name.ends_with(kSuffix);
    if (is_npy) name.resize(name.size() - kSuffix.size());
    const std::string label = fmt::format("'{}' in {}", name, source);
    try {
      arrays.push_back({name, parse_npy(read_member(archive.get(), index, label), label)});
    } catch (const InputError& error) {
      if (unreadable == nullptr || (is_npy && dynamic_cast<const NotNumbers*>(&error) == nullptr)) throw;
      (*unreadable)[name] = error.what();
    }
  }
  return arrays;
}

void save_npz(const std::vector<NamedTensor>& arrays, const std::filesystem::path& path) {
  write_file(path, serialize_npz(arrays));
}

}  // namespace halfwise
