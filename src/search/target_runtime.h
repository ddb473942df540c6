#pragma once

#include "search/request.h"

namespace halfwise {

/// The real runtime that the file is for. Null if that cannot run here, or the user has turned it off.
/// Throws InputError if the user names a provider in vain.
std::unique_ptr<Executor> open_target_runtime(const FixRequest& request, const Devices& devices, bool use_tf32);

}  // namespace halfwise
