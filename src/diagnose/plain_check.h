// The short diagnosis that comes before a search.
#pragma once

#include "diagnose/diagnosis.h"

namespace halfwise {

struct PlainCheck {
  Verdict verdict;
  Diagnosis diagnosis = {};
};

/// Runs the model in a plain 16-bit precision, and diagnoses it on its worst samples if it fails.
PlainCheck check_plain(Session& session, Precision precision, Numerics numerics);

/// Puts the causes of a plain 8-bit precision before those of the FP16 around it, whose ordinary rounding is small
/// beside them.
void add_quantization_findings(Session& session, const PlainPrecision& plain, std::vector<Finding>& findings);

}  // namespace halfwise
