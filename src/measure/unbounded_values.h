// Finds the arithmetic whose numbers have no bound that samples could show: on positions, indices, coordinates and
// sizes, and on sums along a dynamic axis.
#pragma once

#include <set>

#include "measure/session.h"
#include "rewrite/retype.h"

namespace halfwise {

/// Nodes by id.
struct UnboundedValues {
  std::set<std::string> readers;  // of such a number, up to and with the node that bounds it
  std::set<std::string> sums;     // along a dynamic axis, of bounded numbers
  std::set<std::string> means;    // likewise; only a kernel's inner sum can overflow
};

/// For the retyper's model. What grows is measured, on one sample at its own size and at twice that.
UnboundedValues find_unbounded_values(const Session& session, const Retyper& retyper);

}  // namespace halfwise
