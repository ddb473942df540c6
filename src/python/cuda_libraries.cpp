#include "python/cuda_libraries.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backend/cuda/cuda_backend.h"

namespace halfwise {

void bind_cuda_libraries(nanobind::module_& /*module*/) {
  cuda::set_library_locator([](const std::string& name) {
    const nanobind::gil_scoped_acquire acquire;
    try {
      const nanobind::object folders_of = nanobind::module_::import_("halfwise._libraries").attr("folders_of");
      return nanobind::cast<std::vector<std::string>>(folders_of(name));
    } catch (const nanobind::python_error& error) {
      throw InputError("looking for NVIDIA's {} failed with '{}'; put its folder in HALFWISE_CUDA_PATH", name,
                       nanobind::str(error.value()).c_str());
    }
  });
}

}  // namespace halfwise
