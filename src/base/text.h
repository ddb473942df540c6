// Numbers and names as people read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace halfwise {

/// Three significant digits: "0.0123", "631,000", "3.4e+38", "NaN".
std::string number(double value);
/// "1,234,567".
std::string grouped(int64_t count);
/// "1 sample", "2 samples".
std::string counted(int64_t count, std::string_view noun);
/// "97%", but never "0%" or "100%" unless it is exactly that.
std::string percent(double share);
/// `text` with control characters spelled out, so that a name in a model cannot drive the terminal.
std::string printable(std::string_view text);
/// The parts between separators.
std::vector<std::string> split(std::string_view text, char separator);
/// Whether `name` is `pattern`, or matches it as a shell pattern in which * also takes slashes.
bool matches(const std::string& pattern, const std::string& name);
/// `text` as one word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace halfwise
