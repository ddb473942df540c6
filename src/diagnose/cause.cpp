#include "diagnose/cause.h"

namespace halfwise {
namespace {

// In the order of Kind.
constexpr std::array<KindText, static_cast<size_t>(Kind::kUnexplained) + 1> kTexts = {{
    {"norm-square-overflow", "a normalization squares numbers until they are too large",
     "keep the norm in FP32, from the square through the root",
     "use the built-in LayerNorm or RMSNorm and export at opset 17 or later (23 for RMSNorm)"},
    {"activation-overflow", "values grow too large",
     "keep FP32 from here until the values are small again, or use BF16",
     "divide this branch by a power of two, and multiply it back later"},
    {"attention-score-overflow", "attention scores are too large before they are scaled",
     "keep the scores in FP32 through the Softmax, in this block only",
     "scale the query before the product, not the scores after it"},
    {"mask-constant", "a mask's huge constant becomes infinity",
     "make the constant -10000, or keep FP32 from it through the Softmax",
     "mask with -1e4, not with -1e9 or finfo.min"},
    {"eps-underflow", "a tiny number that guards against zero becomes zero",
     "keep FP32 from the guard through the division or logarithm",
     "raise epsilon to 6.1e-5, if real values are far larger"},
    {"constant-range", "a weight is too large or too small to be stored",
     "keep the weight and the nodes that read it in FP32",
     "fold scales and BatchNorm into the weights before exporting"},
    {"exp-log-range", "an exponential or a probability goes to 0, 1 or infinity",
     "keep FP32 from here through the logarithm or division that follows",
     "use a stable form: softplus, log_softmax, logsigmoid, or the logits themselves"},
    {"narrow-accumulator", "a long sum outgrows its type",
     "keep the sum in FP32, through the step that makes it small again",
     "take a mean instead of a sum, or sum in float32"},
    {"position-phase", "large angles lose the digits that Sin and Cos need",
     "keep FP32 from the positions through Sin and Cos", "compute the table of sines once, and store it as a buffer"},
    {"index-in-float", "an index or a size is rounded on its way through floats", "keep this arithmetic in FP32",
     "use integer arithmetic, such as // on int64"},
    {"coordinate-precision", "coordinates are too coarse",
     "keep FP32 along the whole path of the coordinates, and in their reader", "compute coordinates in float32"},
    {"selection-tie", "nearly equal scores change places, so other items are picked",
     "no node is at fault: compare the picked items as sets, or keep the scores in FP32",
     "select on the logits, before any sigmoid or softmax"},
    {"hidden-precision", "an FP32 product is run with fewer digits",
     "ask the runtime for true FP32, as with trtexec's --noTF32", ""},
    {"cast-round-trip", "a Cast down and up again spoils an FP32 region", "remove the two Casts", ""},
    {"oversized-island", "more is in FP32 than needs to be", "let these nodes be 16-bit", ""},
    {"stale-type", "a converter left a type wrong, so the file does not load",
     "give the attribute or the weight the type that its reader needs", ""},
    {"quant-shared-scale", "large and small values share one scale, so the small ones are lost",
     "leave this tensor unquantized, or quantize the parts before the Concat, each with its own scale",
     "return the parts as outputs of their own"},
    {"quant-range", "a tensor's range is badly covered by its codes",
     "widen the range if it clips; if it rounds, narrow it or move the outliers into weights; or leave the tensor "
     "unquantized",
     ""},
    {"quant-weight-scale", "a weight's scale does not suit all its channels",
     "give each channel a scale, large enough that its bias fits 32 bits", ""},
    {"quant-saturation", "values beyond the 8-bit format become NaN or infinity",
     "scale the values into range, and set saturate=1", ""},
    {"input-mismatch", "the deployment feeds the model other data",
     "make the deployment prepare its inputs as the samples were", ""},
    {"runtime-bug", "the runtime computes something else from the right inputs",
     "try another version of the runtime or break the fusion here, and report it to its makers", ""},
    {"rounding", "ordinary rounding adds up", "keep the most sensitive nodes in FP32, or loosen the tolerance", ""},
    {"unexplained", "halfwise cannot account for the error", "see the evidence", ""},
}};

}  // namespace

const KindText& text_of(Kind kind) { return kTexts[static_cast<size_t>(kind)]; }

}  // namespace halfwise
