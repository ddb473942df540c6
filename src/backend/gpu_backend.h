// What a GPU adds to the back-end interface, for engines.
#pragma once

#include <map>

#include "backend/backend.h"

namespace halfwise {

/// What tuning found out, and what it compiled.
struct Tuning {
  std::string gpu;                             // its name
  std::map<std::string, std::string> choices;  // the candidate's name, by problem
  std::map<std::string, std::string> kernels;  // machine code, by a digest of the source
  size_t cudnn_version = 0;                    // on which its engines were checked; 0 if none is used
};

/// How a program's kernels are picked, where no choice is on record.
struct Picking {
  bool times = false;   // time the candidates, and record the fastest; otherwise take the likeliest
  bool covers = false;  // also compile the kernels that would serve any other shape
  bool reuses = false;  // prefer any candidate that is compiled already
};

/// The working memory for one run at a time on the caller's buffers. Different lanes may be used by different threads.
class Lane {
 public:
  virtual ~Lane() = default;
  /// Queues one run. After the first with the same executable and addresses, that is one launch and no allocation.
  virtual void enqueue(const std::shared_ptr<Executable>& executable, std::span<const void* const> inputs,
                       std::span<void* const> outputs, void* stream) = 0;
  /// Waits for the stream. Throws IndexError if a run since the last call met an index out of range.
  virtual void finish(void* stream) = 0;
};

class GpuBackend : public Backend {
 public:
  virtual void set_picking(Picking picking) = 0;
  /// The choices on record, and the kernels of all programs so far.
  [[nodiscard]] virtual Tuning tuning() const = 0;
  /// `tuning` must be from the same kind of GPU.
  virtual void adopt(Tuning tuning) = 0;
  /// How many kernels have been compiled, as opposed to adopted.
  [[nodiscard]] virtual size_t compilations() const = 0;
  /// It must not outlive this back end.
  virtual std::unique_ptr<Lane> open_lane() = 0;
};

}  // namespace halfwise
