// Making a GPU ready for an engine.
#pragma once

#include "runtime/engine_file.h"
#include "runtime/runner.h"

namespace halfwise {

/// This halfwise's version.
std::string_view release();

/// Inputs to take times on: floats are noise, integers 0 and booleans true.
std::vector<Tensor> stand_ins(const std::vector<Port>& inputs, const std::vector<Dims>& shapes);

/// Times the tactics at the usual shapes, and compiles what the rest of the range needs. `sample`, unless it is
/// empty, is repeated to each shape in place of stand-ins.
void tune(Runner& runner, GpuBackend& gpu, const ShapeRange& range, std::span<const Tensor> sample = {});

/// Gives the GPU the engine's tuning, unless that is for another GPU or release. Returns whether it did.
bool adopt_tuning(EngineFile& engine, GpuBackend& gpu);

/// That, or else tunes again and returns true.
bool start_engine(EngineFile& engine, Runner& runner, GpuBackend& gpu);

}  // namespace halfwise
