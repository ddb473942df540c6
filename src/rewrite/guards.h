// Constants such as the 1e-10 in Log(x + 1e-10), which keep silence finite and which FP16 cannot hold.
#pragma once

#include <set>
#include <string>

#include "graph/graph.h"

namespace halfwise {

/// By id, the nodes that apply such a guard, and those that read the result until it is back in range.
std::set<std::string> find_guarded_nodes(const Graph& graph);

/// By id, the matmuls and convolutions whose results reach a guarded Log through sums and powers alone, as a spectrum's
/// do. The Log magnifies their error without bound where they cancel, and no sample shows how nearly they may.
std::set<std::string> find_products_before_logs(const Graph& graph);

}  // namespace halfwise
