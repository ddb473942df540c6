// Tensors to and from NumPy and DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "halfwise/data.h"
#include "runtime/device_runner.h"

namespace halfwise {

using HostArray = nanobind::ndarray<nanobind::ro, nanobind::c_contig, nanobind::device::cpu>;

/// Valid while `array` is.
Array view_of(const std::string& name, const HostArray& array);
Tensor from_numpy(nanobind::handle array);
/// A copy. A type that NumPy lacks goes as float32 or int8.
nanobind::object to_numpy(const Tensor& tensor);

/// Shares the capsule's memory. Nothing unless it is dense and row-major, and lies on that GPU.
std::optional<DeviceTensor> from_dlpack(nanobind::handle capsule, int gpu);
nanobind::object to_dlpack(const DeviceTensor& tensor, int gpu);

/// Bytes that are not UTF-8, as a model's names may have, are replaced.
nanobind::str to_str(std::string_view text);

}  // namespace halfwise
