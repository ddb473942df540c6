#pragma once

#include <cstdio>
#include <memory>

#include "samples/samples.h"

namespace halfwise {

/// Collects decoded samples, which are far larger than their files. All but the first few wait in a temporary file
/// that has no name, and are paged in when they are used.
class SampleSpool {
 public:
  /// `count` is how many there will be, if that is known. Throws InputError if so many of this size have no room.
  void add(Sample sample, size_t count = 0);
  /// Those that were added, in order.
  std::vector<Sample> finish();

 private:
  struct Place {
    size_t sample;
    size_t input;
    DType dtype;
    Dims shape;
    size_t offset;
  };

  void open(const Sample& sample, size_t count);

  std::vector<Sample> samples_;
  size_t bytes_ = 0;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  size_t end_ = 0;
  std::vector<Place> places_;
};

}  // namespace halfwise
