#include "samples/npz.h"

#include <zip.h>

#include <memory>

#include "samples/npy.h"
#include "tensor/error.h"
#include "tensor/files.h"

namespace halfwise {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
constexpr std::string_view kSuffix = ".npy";

/// Reads in pieces, so that memory follows the real data and not the size that the archive claims.
std::string read_member(zip_t* archive, zip_uint64_t index, const std::string& source) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(archive, index, 0), zip_fclose);
  constexpr size_t kPiece = 1 << 18;
  std::string bytes;
  for (zip_int64_t count = 1; count > 0;) {
    const size_t have = bytes.size();
    bytes.resize(have + kPiece);
    count = member ? zip_fread(member.get(), bytes.data() + have, kPiece) : -1;
    if (count < 0) throw InputError("{} is damaged; save it again with numpy.savez", source);
    bytes.resize(have + count);
  }
  return bytes;
}

}  // namespace

std::vector<NamedTensor> load_npz(const std::filesystem::path& path) {
  return parse_npz(map_file(path, "the sample").text(), fmt::format("'{}'", path.string()));
}

std::vector<NamedTensor> parse_npz(std::string_view bytes, const std::string& source) {
  zip_source_t* buffer = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  const Archive archive(bytes.empty() ? nullptr : zip_open_from_source(buffer, ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) {
    zip_source_free(buffer);
    throw InputError("{} is not an .npz file; save the inputs with numpy.savez(file, **inputs)", source);
  }
  std::vector<NamedTensor> arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* member = zip_get_name(archive.get(), index, ZIP_FL_ENC_RAW);
    std::string name = member != nullptr ? member : "";
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    const std::string label = fmt::format("'{}' in {}", name, source);
    arrays.push_back({name, parse_npy(read_member(archive.get(), index, label), label)});
  }
  return arrays;
}

void save_npz(const std::vector<NamedTensor>& arrays, const std::filesystem::path& path) {
  check_writable(path);
  std::vector<std::string> members;  // libzip reads them only as it closes the archive
  members.reserve(arrays.size());
  Archive archive(zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  const auto failure = [&] {
    return InputError("cannot write '{}': {}; choose another path", path.string(),
                      archive ? zip_strerror(archive.get()) : "it is not a regular file");
  };
  if (!archive) throw failure();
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
  // libzip writes to a scratch file and renames it.
  if (zip_close(archive.get()) != 0) throw failure();
  std::ignore = archive.release();
}

}  // namespace halfwise
