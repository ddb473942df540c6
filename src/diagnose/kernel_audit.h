// Which of a real runtime's kernels compute something else than they should.
#pragma once

#include <set>

#include "executors/executor.h"
#include "measure/session.h"

namespace halfwise {

/// By id.
struct KernelAudit {
  std::set<std::string> right;
  std::set<std::string> wrong;
};

/// Runs `typed` once on `runtime`, with the tensors around some nodes of its main graph as further outputs. Each of
/// those nodes is then emulated from what it read there, with either width of sums. Finds nothing if the runtime
/// refuses.
KernelAudit audit_kernels(const Session& session, const Model& typed, const std::set<std::string>& ids,
                          const Sample& sample, const Executor& runtime, Numerics numerics);

}  // namespace halfwise
