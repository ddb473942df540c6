#pragma once

#include "halfwise/engine.h"

namespace halfwise {

/// Gives the library's exceptions the one public type.
template <class Work>
auto guarded(Work work) {
  try {
    return work();
  } catch (const std::exception& error) {
    throw Error(error.what());
  }
}

}  // namespace halfwise
