// How trtexec's flags spell shapes and precisions.
#pragma once

#include "samples/input_summary.h"

namespace halfwise {

/// `samples` are of `ports`. For an input whose values decide a shape in `model`, trtexec takes those values where it
/// takes other inputs' shapes, and so the summary has them there.
std::vector<InputSummary> trtexec_inputs(const Model& model, const std::vector<Port>& ports,
                                         const std::vector<Sample>& samples);

/// trtexec's flags for TF32, and for the shapes that were checked.
std::vector<std::string> trtexec_flags(const std::vector<InputSummary>& inputs, bool no_tf32);

/// An input's name as trtexec's lists spell it. They are split at every comma, in quotes too.
std::string trtexec_name(const std::string& name);

/// `name`, with an underscore for each letter that a list of layers cannot have.
std::string layer_name(std::string name);

/// By name, the nodes of a typed graph that compute in 16 bits, of those that a list of layers can name.
std::map<std::string, DType> half_layers(const Model& typed);

/// Without strong typing, makes those layers 16-bit and every other FP32. The parser may build a node from many layers,
/// of which only one has the node's name.
std::vector<std::string> precision_flags(const std::map<std::string, DType>& half);

}  // namespace halfwise
