#include "ops/heads.h"

#include "base/error.h"
#include "program/arithmetic.h"
#include "program/movement.h"

namespace halfwise {

Value split_heads(Value x, int64_t heads) {
  if (x.rank() != 3 || heads < 1 || x.size(2) % heads != 0)
    throw InputError("cannot split {} into {} heads", to_string(x.shape()), heads);
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), {0, 2, 1, 3});
}

Value join_heads(Value x) { return reshape(transpose(x, {0, 2, 1, 3}), {x.size(0), x.size(2), x.size(1) * x.size(3)}); }

Value share_heads(Value x, int64_t heads) {
  if (x.size(1) == heads) return x;
  if (x.size(1) == 0 || heads % x.size(1) != 0) throw InputError("{} heads cannot share {}", heads, x.size(1));
  return reshape(broadcast(unsqueeze(x, 2), {x.size(0), x.size(1), heads / x.size(1), x.size(2), x.size(3)}),
                 {x.size(0), heads, x.size(2), x.size(3)});
}

Value rotate(Value x, Value cosines, Value sines, int64_t width, bool interleaved) {
  const int64_t pairs = width / 2;
  const Value cosine = unsqueeze(slice(cosines, -1, 0, pairs), 1);
  const Value sine = unsqueeze(slice(sines, -1, 0, pairs), 1);
  const Value first = slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Value second = interleaved ? slice(x, 3, 1, pairs, 2) : slice(x, 3, pairs, pairs);
  std::vector turned = {cosine * first - sine * second, sine * first + cosine * second};
  if (interleaved) turned = {reshape(stack(turned, 4), {x.size(0), x.size(1), x.size(2), width})};
  turned.push_back(slice(x, 3, width, x.size(3) - width));
  return concat(turned, 3);
}

}  // namespace halfwise
