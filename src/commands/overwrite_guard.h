// No command writes over what it reads.
#pragma once

#include "graph/graph.h"
#include "halfwise/options.h"

namespace halfwise {

/// Throws InputError if `output` cannot be written, or is the model or one of the samples.
void check_destination(const Options& options, const std::filesystem::path& output);

/// Throws InputError if a file that the options ask for is one that they name for reading, or for other writing.
void check_destinations(const Options& options);

/// Throws InputError if writing one of those files would replace the external data of `model`.
void protect_data(const Options& options, const Model& model);

}  // namespace halfwise
