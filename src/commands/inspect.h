// The `inspect` command.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "commands/loading.h"
#include "diagnose/cause.h"
#include "diagnose/layer_info.h"
#include "diagnose/weight_risks.h"

namespace halfwise {

struct Inspection {
  /// One tensor over the samples.
  struct Watched {
    Cause place;
    DType dtype = DType::kUndefined;
    Dims shape;  // on the first sample
    double lowest = 0;
    double highest = 0;
    FormatFit fit;
    std::string subject;  // the run that `error` is of
    OutputError error;
  };

  std::string file;
  std::string format;
  int64_t opset = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, int64_t> operators;
  std::map<std::string, int64_t> node_types;    // by the type of the first output
  std::map<std::string, int64_t> weight_bytes;  // by type
  std::map<std::string, int64_t> casts;         // by "float32 to float16"
  std::vector<WeightRisk> weights;              // not weighed
  std::optional<Watched> watched;
  std::optional<std::vector<LayerCheck>> layers = {};
};

/// Needs no samples, unless the options name a tensor to watch.
Inspection inspect(const Options& options);

}  // namespace halfwise
