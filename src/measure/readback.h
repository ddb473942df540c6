#pragma once

#include <vector>

#include "program/builder.h"

namespace halfwise {

/// Carries single numbers out of a program into totals on the host, each time that the program runs.
///
/// The program returns, beside its readings, which total each is for. So it does not matter which of the programs
/// that a Runner has cached is the one that ran.
class Readback {
 public:
  /// Each `total` must outlive this. A reading of NaN counts as infinity.
  void add(double& total, Value reading);
  void add(double& total, double count);
  void keep_largest(double& total, Value reading);
  void keep_largest(double& total, double count);

  /// The outputs for the program under construction, holding all that was asked for since the last call.
  std::vector<Value> outputs(Builder& builder);
  /// Takes in those outputs' values.
  void gather(const std::vector<Tensor>& results);
  /// Sets every total to 0.
  void reset();

 private:
  struct Gauge {
    double* total;
    bool keeps_largest;
  };
  int64_t open(double& total, bool keeps_largest);

  std::vector<Gauge> readback_;
  std::vector<Value> readings_;
  Dims reading_gauges_;
  std::vector<double> counts_;
  Dims count_gauges_;
};

}  // namespace halfwise
