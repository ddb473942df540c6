// The causes of a quantized model's error.
#pragma once

#include "diagnose/diagnosis.h"
#include "rewrite/quantize/qdq_pairs.h"

namespace halfwise {

/// Explains `verdict`, which is that of `quantized`, by its pairs. There is no confirmation if they are not to blame.
/// If `is_plain`, the pairs are not in the user's file, and a cause is named by the tensor that is quantized.
Diagnosis diagnose_quantization(Session& session, const Model& quantized, const std::vector<QdqPair>& pairs,
                                const Verdict& verdict, bool is_plain);

}  // namespace halfwise
