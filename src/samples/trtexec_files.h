// The files that trtexec exports.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace halfwise {

/// What --exportOutput writes is not always JSON. Where a shape depends on the data, a sentence with that shape comes
/// before the values, and uint8 values may be raw bytes. Returns the JSON that was meant. Other text stays as it is.
std::string as_json(std::string_view exported);

/// From --exportTimes. Throws InputError if the file has no times.
double median_compute_seconds(const std::filesystem::path& path);

}  // namespace halfwise
