#include "channel/outline_cache.hpp"

#include "channel/forks.hpp"
#include "snapshot/outline.hpp"

namespace statedict::detail {

struct OutlineCache::Parsed {
  std::string outline;
  std::shared_ptr<MemoryStorage> storage;
  Checkpoint weights;
};

std::pair<Checkpoint, std::function<void()>> OutlineCache::read(
    std::shared_ptr<const std::byte> block, std::uint64_t bytes, std::string_view outline) {
  std::shared_ptr<Parsed> parsed = take_spare(bytes, outline);
  if (!parsed) {
    const auto storage = std::make_shared<MemoryStorage>(nullptr, bytes);
    const auto locate = [&](DType dtype, Dims shape, std::uint64_t offset) {
      return dense_tensor(storage, dtype, std::move(shape), offset);
    };
    parsed = std::make_shared<Parsed>(
        Parsed{std::string(outline), storage, read_outline(outline, name_, locate)});
  }
  parsed->storage->point_at(std::move(block));
  return {parsed->weights, [this, parsed] { keep(parsed); }};
}

std::shared_ptr<OutlineCache::Parsed> OutlineCache::take_spare(std::uint64_t bytes,
                                                               std::string_view outline) {
  auto lock = lock_channels();
  if (spares_.empty()) return nullptr;
  std::shared_ptr<Parsed> spare = std::move(spares_.back());
  spares_.pop_back();
  lock.unlock();
  return spare->storage->size() == bytes && spare->outline == outline ? spare : nullptr;
}

// There are never more spares than threads have read at once.
void OutlineCache::keep(std::shared_ptr<Parsed> parsed) {
  parsed->storage->point_at(nullptr);
  const auto lock = lock_channels();
  spares_.push_back(std::move(parsed));
}

}  // namespace statedict::detail
