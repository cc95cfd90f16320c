#include "channel/readings.hpp"

#include "channel/forks.hpp"
#include "snapshot/outline.hpp"

namespace statedict::detail {

struct Readings::Reading {
  std::string outline;
  std::shared_ptr<MemoryStorage> storage;
  Checkpoint weights;
};

std::pair<Checkpoint, std::function<void()>> Readings::read(std::shared_ptr<const std::byte> block,
                                                            std::uint64_t bytes,
                                                            std::string_view outline) {
  std::shared_ptr<Reading> reading = take_spare(bytes, outline);
  if (!reading) {
    const auto storage = std::make_shared<MemoryStorage>(nullptr, bytes);
    const auto locate = [&](DType dtype, Dims shape, std::uint64_t offset) {
      return dense_tensor(storage, dtype, std::move(shape), offset);
    };
    reading = std::make_shared<Reading>(
        Reading{std::string(outline), storage, read_outline(outline, name_, locate)});
  }
  reading->storage->point_at(std::move(block));
  return {reading->weights, [this, reading] { keep(reading); }};
}

std::shared_ptr<Readings::Reading> Readings::take_spare(std::uint64_t bytes,
                                                        std::string_view outline) {
  auto lock = lock_channels();
  if (spares_.empty()) return nullptr;
  std::shared_ptr<Reading> spare = std::move(spares_.back());
  spares_.pop_back();
  lock.unlock();
  return spare->storage->size() == bytes && spare->outline == outline ? spare : nullptr;
}

// There are never more spares than threads have read at once.
void Readings::keep(std::shared_ptr<Reading> reading) {
  reading->storage->point_at(nullptr);
  const auto lock = lock_channels();
  spares_.push_back(std::move(reading));
}

}  // namespace statedict::detail
