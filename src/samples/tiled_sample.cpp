#include "samples/tiled_sample.h"

#include "base/error.h"
#include "samples/input_shapes.h"

namespace halfwise {

Sample stretched(const Sample& sample, const std::vector<Port>& inputs, const std::string& shapes) {
  const std::vector<Dims> wanted = resolve_shapes(inputs, shapes, shapes_of(sample.inputs));
  Sample result{sample.name + " at the largest shape", {}};
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& given = sample.inputs[index];
    const Dims& shape = wanted[index];
    if (given.size() == 0 && element_count(shape) > 0) {
      throw InputError("the input '{}' is empty in '{}', so it cannot be repeated; add a sample of the largest shape",
                       inputs[index].name, sample.name);
    }
    result.inputs.push_back(given.tiled(shape));
  }
  return result;
}

}  // namespace halfwise
