// Detections, and their average precision.
#pragma once

#include <array>
#include <random>
#include <vector>

#include "halfwise/criteria.h"
#include "tensor/tensor.h"

namespace halfwise {

struct Detection {
  std::array<double, 4> corners = {};  // least x and y, greatest x and y
  int64_t label = 0;
  double score = 1;
  int64_t image = 0;
};

/// The outputs that a DetectionFormat names. Those that it does not name have no type.
struct DetectorOutputs {
  Tensor boxes;
  Tensor scores;
  Tensor classes;
  Tensor objectness;
};

/// The candidates that score at least `least`, best first. Columns lie along `axis`, or else the last. Boxes of three
/// or more axes are a batch of images. Throws InputError if the outputs do not fit the format.
std::vector<Detection> decode_detections(const DetectorOutputs& outputs, const DetectionFormat& format,
                                         std::optional<int64_t> axis, double least);

/// A random direction in each output, along which errors move what average precision depends on: the log-odds of the
/// likely candidates' scores, and their boxes beside their sizes. An output without one has no type.
DetectorOutputs probe_detections(const DetectorOutputs& outputs, const DetectionFormat& format,
                                 std::optional<int64_t> axis, std::mt19937_64& random);

/// The objects of one image, from [N, 4] boxes and N classes.
std::vector<Detection> labelled_objects(const Tensor& boxes, const Tensor& classes, DetectionFormat::Box format);

/// The area under the interpolated curve of precision against recall, as a mean over the classes that have objects.
/// A detection is right if it overlaps a still unmatched object of its image and class by `least_iou`. The result is 1
/// if there are no objects.
double mean_average_precision(std::vector<Detection> found, const std::vector<Detection>& objects, double least_iou);

}  // namespace halfwise
