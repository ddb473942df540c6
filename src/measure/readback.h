// Carries measurements out of a program to the host, each time that the program runs.
#pragma once

#include <functional>

#include "executors/backend_executor.h"

namespace halfwise {

/// The program returns, beside its readings, which receivers are its own. So it does not matter which of the programs
/// that a Runner has cached is the one that ran.
class Readback {
 public:
  /// Each `total` must outlive this. A reading of NaN counts as infinity.
  void add(double& total, Value reading, double weight = 1) {
    totals_.push_back({&total, false, weight, slot_of(reading)});
  }
  void add(double& total, double count) { totals_.push_back({&total, false, count}); }
  void keep_largest(double& total, Value reading) { totals_.push_back({&total, true, 1, slot_of(reading)}); }
  void keep_largest(double& total, double count) { totals_.push_back({&total, true, count}); }
  /// For a whole tensor.
  void show(Value value, std::function<void(const Tensor&)> receiver);

  /// Sets every total to 0.
  void reset();

 private:
  friend class InstrumentedRunner;

  /// Takes `amount` on each run, times a reading if it has one.
  struct Total {
    double* value;
    bool keeps_largest;
    double amount;
    std::optional<size_t> slot = {};
  };

  /// What has been asked of the program under construction.
  struct Pending {
    int64_t first_total = 0;
    int64_t first_receiver = 0;
    std::vector<Value> readings = {};
    std::unordered_map<ValueId, size_t> slots = {};  // of those
    std::vector<Value> tensors = {};
  };

  size_t slot_of(Value reading);
  void begin_program() { pending_ = {std::ssize(totals_), std::ssize(receivers_)}; }
  void append_outputs(Builder& builder, std::vector<Value>& outputs);
  /// Takes those outputs' values off the end of `results`.
  void gather(std::vector<Tensor>& results);

  std::vector<Total> totals_;
  std::vector<std::function<void(const Tensor&)>> receivers_;
  Pending pending_;
};

/// Runs a model on the chosen device, with measurements appended to each lowering of it.
class InstrumentedRunner {
 public:
  /// Lowers the model, asks the readback for what it wants, and returns what `run` is to return.
  using Instrument = std::function<std::vector<Value>(Lowering&, Readback&)>;

  InstrumentedRunner(Model model, const Devices& devices, Instrument instrument);
  InstrumentedRunner(const InstrumentedRunner&) = delete;
  InstrumentedRunner& operator=(const InstrumentedRunner&) = delete;

  std::vector<Tensor> run(const Sample& sample);
  void reset() { readback_.reset(); }

 private:
  Readback readback_;
  Runner runner_;
};

}  // namespace halfwise
