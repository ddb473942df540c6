// The shapes of a model's inputs, from flags such as --shapes and --maxShapes.
#pragma once

#include <string>

#include "graph/graph.h"

namespace halfwise {

/// A shape for each input, from `shapes` in trtexec's grammar: "image:1x3x1024x1024,'a:b':scalar", with * in a name for
/// any text. An axis that has the same name in another input has that size there too. The rest is as in `otherwise`,
/// or if that is empty, as declared. Throws InputError if the shapes do not fit `inputs`, or leave an axis open;
/// with `batch_of_one`, an open first axis is 1.
std::vector<Dims> resolve_shapes(const std::vector<Port>& inputs, const std::string& shapes,
                                 const std::vector<Dims>& otherwise, bool batch_of_one = false);

/// Likewise, but an axis that is left open is -1.
std::vector<Dims> open_shapes(const std::vector<Port>& inputs, const std::string& shapes,
                              const std::vector<Dims>& otherwise = {});

/// trtexec's "name:rest", split at the last colon. The name may be in single quotes, and is empty if there is no colon.
std::pair<std::string, std::string> name_and_rest(const std::string& entry);

}  // namespace halfwise
