// Storages that count how they are read.
#pragma once

#include <atomic>
#include <cstring>
#include <numeric>

#include "base/crc32.hpp"
#include "transfer/read.hpp"

namespace statedict::detail {

// Like a file: it can be read, but has no address. Element i holds i.
class Counting final : public Source {
 public:
  explicit Counting(std::size_t count) : values(count) {
    std::iota(values.begin(), values.end(), 0);
  }
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return values.size() * 4; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    if (!fits_within(offset, out.size(), size())) throw std::out_of_range("read past the end");
    std::memcpy(out.data(), std::as_bytes(std::span(values)).data() + offset, out.size());
    bytes_read += out.size();
    ++reads;
    if (offset < end_.exchange(offset + out.size())) ++steps_back;
  }
  [[nodiscard]] bool is_sequential() const override { return sequential; }

  std::vector<std::int32_t> values;
  mutable std::atomic<std::uint64_t> bytes_read = 0;
  mutable std::atomic<std::uint64_t> reads = 0;
  mutable std::atomic<std::uint64_t> steps_back = 0;
  bool sequential = false;

 private:
  mutable std::atomic<std::uint64_t> end_ = 0;
  std::string name_ = "counting.bin";
};

inline StoragePtr storage_of(const std::shared_ptr<Counting>& source) {
  return std::make_shared<SourceStorage>(source, 0, source->size(),
                                         crc32_of(std::as_bytes(std::span(source->values))));
}

// The offset of each element of a view, in row-major order.
inline std::vector<std::int64_t> offsets(const Shape& shape, const Shape& strides,
                                         std::int64_t first = 0) {
  std::vector<std::int64_t> result = {first};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::int64_t> next;
    for (const std::int64_t base : result) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) next.push_back(base + i * strides[axis]);
    }
    result = std::move(next);
  }
  return result;
}

inline std::vector<std::int64_t> values_of(LazyTensor tensor) {
  return read_tensor("t", shared(std::move(tensor)), DType::int64).to_vector<std::int64_t>();
}

}  // namespace statedict::detail
