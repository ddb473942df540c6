#include "backend/cuda/weight_cache.h"

#include "base/digest.h"

namespace halfwise::cuda {

DeviceMemory WeightCache::get(const WeightPacking& packing) {
  std::string key = packing.recipe;
  for (const Tensor& source : packing.sources) {
    key += name_of(source.dtype());
    key += digests_.get(source, "", [&] { return digest(source.raw()); });
  }
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    const Tensor packed = packing.make();
    const DeviceMemory memory = Device::allocate(packed.byte_size());
    device_.upload(memory.get(), packed.bytes(), packed.byte_size());
    found = entries_.emplace(key, Entry{memory}).first;
  }
  found->second.wanted = true;
  return found->second.memory;
}

DeviceMemory WeightCache::get(const Tensor& tensor) {
  return get(WeightPacking{{tensor}, "", [&] { return tensor; }});
}

void WeightCache::sweep() {
  digests_.sweep();
  std::erase_if(entries_,
                [](const auto& entry) { return !entry.second.wanted && entry.second.memory.use_count() == 1; });
  for (auto& [key, entry] : entries_) entry.wanted = false;
}

}  // namespace halfwise::cuda
