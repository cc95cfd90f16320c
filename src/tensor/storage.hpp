// The run of bytes behind one or more tensors: a record of a file, live memory, or values derived
// from other tensors (see derived.hpp). Only transfer/ reads one.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/scratch.hpp"
#include "base/source.hpp"
#include "statedict/buffer.hpp"

namespace statedict::detail {

class DerivedStorage;
struct LazyTensor;

/// What transfer lends to a storage while reading it. Inputs that are read through it get their
/// checksums checked like any other tensor.
class ReadContext {
 public:
  /// Writes the row-major elements [first, first + count) of `tensor`, converted, to `out`.
  virtual void read_into(const LazyTensor& tensor, std::int64_t first, std::int64_t count,
                         DType dtype, void* out) = 0;
  /// The same elements where they lie, if that is in host memory, aligned and as `dtype`. Else
  /// null.
  virtual const std::byte* find_in_memory(const LazyTensor& tensor, std::int64_t first,
                                          std::int64_t count, DType dtype) = 0;

  /// This thread's temporary buffers.
  virtual ScratchPool& pool() = 0;

  /// This thread's staging buffer for `device`.
  virtual std::span<std::byte> staging(Device& device) = 0;

 protected:
  ~ReadContext() = default;
};

/// Immutable, and any thread may use it.
class Storage {
 public:
  explicit Storage(std::uint64_t size) : size_(size) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Fills all of `out`, or throws. The range covers whole elements and lies within `size()`.
  virtual void read(std::uint64_t offset, std::span<std::byte> out, ReadContext& context) const = 0;
  /// Null unless its values are computed from other tensors.
  [[nodiscard]] virtual const DerivedStorage* as_derived() const { return nullptr; }

  /// Whether it stands for what other ranks have; see part.hpp.
  [[nodiscard]] virtual bool is_elsewhere() const { return false; }

  /// The first byte, if all of them lie in host memory already. It need not be aligned.
  [[nodiscard]] virtual const std::byte* address() const { return nullptr; }
  /// The first byte, mapped if need be, sharing ownership. Null if it cannot be mapped.
  [[nodiscard]] virtual std::shared_ptr<const std::byte> map() const { return nullptr; }
  /// See `Source::map_copy`.
  [[nodiscard]] virtual std::shared_ptr<std::byte> map_copy(std::uint64_t /*offset*/,
                                                            std::uint64_t /*size*/) const {
    return nullptr;
  }
  /// The file that it lies in, if any.
  [[nodiscard]] virtual const Source* source() const { return nullptr; }

  /// See `Source::foresee`.
  virtual void foresee(std::uint64_t /*begin*/, std::uint64_t /*end*/,
                       const Foresee& /*tell*/) const {}

  /// Whether its bytes lie in a file or in host memory, rather than being derived or on a device.
  [[nodiscard]] bool is_stored() const { return source() != nullptr || address() != nullptr; }

  /// The CRC-32 that all the bytes must have, if the file gives one.
  [[nodiscard]] virtual std::optional<std::uint32_t> checksum() const { return std::nullopt; }
  /// The likely cause of a wrong checksum.
  [[nodiscard]] virtual std::string checksum_failure_cause() const { return "the file is damaged"; }

  /// Set once the checksum has matched, so that many views of a storage cost one pass.
  [[nodiscard]] bool verified() const { return verified_.load(std::memory_order_relaxed); }
  void mark_verified() const { verified_.store(true, std::memory_order_relaxed); }

 private:
  std::uint64_t size_;
  mutable std::atomic<bool> verified_{false};
};

/// Whether the storage lies in compressed bytes.
inline bool is_sequential(const Storage& storage) {
  const Source* const source = storage.source();
  return source != nullptr && source->is_sequential();
}

using StoragePtr = std::shared_ptr<const Storage>;

/// A range of a `Source`. The caller has checked that it lies within the source.
class SourceStorage : public Storage {
 public:
  SourceStorage(SourcePtr source, std::uint64_t offset, std::uint64_t size,
                std::optional<std::uint32_t> checksum = std::nullopt);

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext& context) const override;
  [[nodiscard]] const std::byte* address() const override;
  [[nodiscard]] std::shared_ptr<const std::byte> map() const override;
  [[nodiscard]] std::shared_ptr<std::byte> map_copy(std::uint64_t offset,
                                                    std::uint64_t size) const override {
    return source_->map_copy(start() + offset, size);
  }
  [[nodiscard]] const Source* source() const override { return source_.get(); }
  [[nodiscard]] std::optional<std::uint32_t> checksum() const override { return checksum_; }
  void foresee(std::uint64_t begin, std::uint64_t end, const Foresee& tell) const override {
    source_->foresee(offset_ + begin, offset_ + end, tell);
  }

  /// Where the range starts. A format may override it, to find that out on the first read.
  [[nodiscard]] virtual std::uint64_t start() const { return offset_; }

 private:
  SourcePtr source_;
  std::uint64_t offset_;
  std::optional<std::uint32_t> checksum_;
};

/// Host memory, kept alive by `data`.
class MemoryStorage final : public Storage {
 public:
  MemoryStorage(std::shared_ptr<const void> data, std::uint64_t size)
      : Storage(size), data_(std::move(data)) {}

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext& context) const override;
  [[nodiscard]] const std::byte* address() const override {
    return static_cast<const std::byte*>(data_.get());
  }
  [[nodiscard]] std::shared_ptr<const std::byte> map() const override;

  /// Only for its sole user.
  void point_at(std::shared_ptr<const void> data) { data_ = std::move(data); }

 private:
  std::shared_ptr<const void> data_;
};

StoragePtr memory_storage(std::shared_ptr<const void> data, std::uint64_t size);
/// Device memory, which the caller keeps alive.
StoragePtr device_storage(std::shared_ptr<Device> device, const void* data, std::uint64_t size);

/// A pointer that owns nothing, for memory that the caller keeps alive.
inline std::shared_ptr<const void> borrowed(const void* data) {
  return {std::shared_ptr<const void>(), data};
}

}  // namespace statedict::detail
