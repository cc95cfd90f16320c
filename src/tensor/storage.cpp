#include "tensor/storage.hpp"

#include <cstring>
#include <utility>

namespace statedict::detail {

void MemoryStorage::read(std::uint64_t offset, std::span<std::byte> out, ReadContext&) const {
  if (!out.empty()) std::memcpy(out.data(), address() + offset, out.size());
}

std::shared_ptr<const std::byte> MemoryStorage::map() const { return {data_, address()}; }

SourceStorage::SourceStorage(SourcePtr source, std::uint64_t offset, std::uint64_t size,
                             std::optional<std::uint32_t> checksum)
    : Storage(size), source_(std::move(source)), offset_(offset), checksum_(checksum) {}

void SourceStorage::read(std::uint64_t offset, std::span<std::byte> out, ReadContext&) const {
  source_->read(start() + offset, out);
}

const std::byte* SourceStorage::address() const {
  const std::byte* const base = source_->address();
  return base == nullptr ? nullptr : base + start();
}

std::shared_ptr<const std::byte> SourceStorage::map() const {
  const std::shared_ptr<const std::byte> base = source_->map();
  return base ? std::shared_ptr<const std::byte>(base, base.get() + start()) : nullptr;
}

StoragePtr memory_storage(std::shared_ptr<const void> data, std::uint64_t size) {
  return std::make_shared<MemoryStorage>(std::move(data), size);
}

}  // namespace statedict::detail
