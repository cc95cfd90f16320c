#include "core/storage.hpp"

#include <cstring>
#include <utility>

namespace statedict::detail {
namespace {

class MemoryStorage final : public Storage {
 public:
  MemoryStorage(std::shared_ptr<const void> data, std::uint64_t size)
      : Storage(size), data_(std::static_pointer_cast<const std::byte>(std::move(data))) {}

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext&) const override {
    if (!out.empty()) std::memcpy(out.data(), data_.get() + offset, out.size());
  }
  [[nodiscard]] const std::byte* address() const override { return data_.get(); }
  [[nodiscard]] std::shared_ptr<const std::byte> map() const override { return data_; }

 private:
  std::shared_ptr<const std::byte> data_;
};

}  // namespace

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
  if (!base) return nullptr;
  return {base, base.get() + start()};
}

StoragePtr memory_storage(std::shared_ptr<const void> data, std::uint64_t size) {
  return std::make_shared<MemoryStorage>(std::move(data), size);
}

}  // namespace statedict::detail
