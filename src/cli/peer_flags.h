// Reads a command line that was written for Polygraphy or trtexec.
#pragma once

#include <string>
#include <vector>

namespace halfwise {

struct Translation {
  std::vector<std::string> words;
  std::vector<std::string> ignored;  // flags that change nothing here
  bool changed = false;
};

/// Throws InputError, naming the nearest equivalent, for a peer's flag or command that halfwise lacks.
Translation translate_peer_flags(const std::vector<std::string>& words);

}  // namespace halfwise
