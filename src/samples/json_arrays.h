// The JSON files of Polygraphy and trtexec.
#pragma once

#include "samples/arrays.h"

namespace halfwise {

struct JsonRun {
  std::string runner;  // empty unless the file is Polygraphy's results
  std::vector<ArraySet> sets;
};

/// Polygraphy's inputs or results, in any of its encodings since 0.27; or trtexec's --exportOutput, which has no types
/// and is read as FP64. There is at least one run, and each has at least one set.
std::vector<JsonRun> load_json_runs(const std::filesystem::path& path);

std::string polygraphy_json(const std::vector<ArraySet>& sets, Side side);

/// `text` with each bare nan, inf and infinity, which JSON does not have, in quotes.
std::string with_quoted_specials(std::string_view text);

}  // namespace halfwise
