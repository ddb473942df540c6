// What a GPU adds to the back-end interface, for engines.
#pragma once

#include <map>

#include "backend/backend.h"

namespace halfwise {

/// What tuning found out, and what it compiled.
struct Tuning {
  std::string gpu;                             // its name
  std::map<std::string, std::string> choices;  // the tactic's name, by problem
  std::map<std::string, std::string> kernels;  // machine code, by a digest of the source
  size_t cudnn_version = 0;                    // on which its engines were checked; 0 if none is used
};

/// How an operation's tactic is chosen, where no choice is on record.
struct TacticPolicy {
  bool autotune = false;         // time the tactics, and record the fastest; otherwise take the likeliest
  bool compile_generic = false;  // also compile the kernels that would serve any other shape
  bool prefer_compiled = false;  // prefer any tactic that is compiled already
};

/// The working memory for one run at a time on the caller's buffers. Each thread may use a context of its own.
class ExecutionContext {
 public:
  /// Every buffer must start on a multiple of this.
  static constexpr size_t kAlignment = 256;

  virtual ~ExecutionContext() = default;
  /// Queues one run. After the first with the same executable and addresses, that is one launch and no allocation.
  virtual void enqueue(const std::shared_ptr<Executable>& executable, std::span<const void* const> inputs,
                       std::span<void* const> outputs, void* stream) = 0;
  /// Waits for the stream. Throws IndexError if a run since the last call met an index out of range.
  virtual void synchronize(void* stream) = 0;
};

class GpuBackend : public Backend {
 public:
  /// CUDA's number for this GPU.
  [[nodiscard]] virtual int ordinal() const = 0;
  virtual void set_tactic_policy(TacticPolicy policy) = 0;
  /// The choices on record, and the kernels of all programs so far.
  [[nodiscard]] virtual Tuning tuning() const = 0;
  /// `tuning` must be from the same kind of GPU.
  virtual void adopt(Tuning tuning) = 0;
  /// How many kernels have been compiled, as opposed to adopted.
  [[nodiscard]] virtual size_t compilations() const = 0;
  /// It must not outlive this back end.
  virtual std::unique_ptr<ExecutionContext> create_context() = 0;

  /// Memory on this GPU, which may outlive the back end.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  /// Queues a copy on the legacy default stream. Either side may be pageable memory of the host, which it is done
  /// with on return.
  virtual void copy(void* target, const void* source, size_t bytes) = 0;
};

}  // namespace halfwise
