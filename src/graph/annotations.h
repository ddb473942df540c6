#pragma once

#include "graph/graph.h"

namespace halfwise {

/// Without doc strings and metadata, at every depth. Exporters keep stack traces there, with the paths of a home
/// folder.
Model without_annotations(Model model);

}  // namespace halfwise
