#pragma once

#include <fmt/format.h>

#include <map>

#include "backend/cuda/tactic.h"

namespace halfwise::cuda {

/// Writes the text of one kernel, and collects its arguments. In the text, `w` is the arguments, Index is the unsigned
/// type of positions, and Offset its signed twin. Each function that takes a number passes it as an argument, and
/// returns the text that reads it. w.block() is the block's number in the direction of KernelLaunch::backward.
class SourceWriter {
 public:
  /// Positions have 32 bits if the level and all of `views` allow, since a GPU works with those much faster.
  SourceWriter(const CodegenOptions& options, Specialization level, const std::vector<View>& views,
               int64_t positions = 0);

  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    text_ += fmt::format(text, std::forward<Args>(args)...) + "\n";
  }
  /// Opens the kernel, which has blocks of 256 threads, and waits for its inputs.
  void open_kernel();
  /// The size of a block, for a kernel with a thread for each of `count` items.
  [[nodiscard]] int threads_for(int64_t count) const;
  /// Opens the kernel, with a thread for each of `count` items. The thread's item is i.
  void open_kernel_for_each(int64_t count);

  std::string word(int64_t value);
  std::string index(int64_t value);
  std::string literal(const Tensor& value);
  std::string pointer(const View& view);
  std::string pointer(WeightPacking packing, std::string_view type);
  /// `dividend`, an Index, divided by `divisor`.
  std::string quotient(const std::string& dividend, int64_t divisor);
  /// The offset, as an Index, of the element at `position` in the row-major order of `view`.
  /// With `fixed`, the view has this rank at every shape.
  std::string offset(const View& view, const std::string& position, bool fixed = false);

  /// The place along an axis that the text `given` names. One out of range gives 0, and is reported as `origin`'s
  /// fault.
  std::string checked_index(const std::string& given, int64_t length, int origin);

  /// Defines w.NAME(), for a kernel that is written by hand.
  void field(std::string_view name, int64_t value, std::string_view type = "int");
  void field(std::string_view name, const std::string& expression, std::string_view type);
  /// Defines w.NAME(n) as n, an int, divided by `divisor`.
  void divisor_field(std::string_view name, int64_t divisor);

  [[nodiscard]] const CodegenOptions& options() const { return options_; }
  [[nodiscard]] Specialization level() const { return level_; }
  [[nodiscard]] KernelLaunch& launch() { return launch_; }

  /// The launch, with `tail` after the text.
  KernelLaunch finish(std::string_view tail = "}\n");

 private:
  const CodegenOptions& options_;
  Specialization level_;
  bool wide_;
  std::map<int64_t, std::string> divisors_;  // with one word for each, the compiler does equal divisions once
  std::string fields_;
  std::string text_;
  KernelLaunch launch_;
};

}  // namespace halfwise::cuda
