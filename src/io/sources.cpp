#include "io/sources.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "tensor/shape.hpp"

namespace statedict::detail {
namespace {

class MemorySource final : public Source {
 public:
  MemorySource(std::shared_ptr<const void> data, std::uint64_t size, std::string name)
      : data_(std::static_pointer_cast<const std::byte>(std::move(data))),
        size_(size),
        name_(std::move(name)) {}

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    check_range(*this, offset, out.size());
    if (!out.empty()) std::memcpy(out.data(), data_.get() + offset, out.size());
  }
  [[nodiscard]] const std::byte* address() const override { return data_.get(); }
  [[nodiscard]] std::shared_ptr<const std::byte> map() const override { return data_; }

 private:
  std::shared_ptr<const std::byte> data_;
  std::uint64_t size_;
  std::string name_;
};

class FixedSlice final : public SliceSource {
 public:
  FixedSlice(SourcePtr whole, std::uint64_t offset, std::uint64_t size)
      : SliceSource(std::move(whole), size), offset_(offset) {}

  void foresee(std::uint64_t begin, std::uint64_t end, const Foresee& tell) const override {
    parent().foresee(offset_ + begin, offset_ + end, tell);
  }

 private:
  [[nodiscard]] std::uint64_t start() const override { return offset_; }

  std::uint64_t offset_;
};

}  // namespace

SourcePtr memory_source(std::shared_ptr<const void> data, std::uint64_t size, std::string name) {
  return std::make_shared<MemorySource>(std::move(data), size, std::move(name));
}

SourcePtr slice_source(SourcePtr whole, std::uint64_t offset, std::uint64_t size) {
  check_range(*whole, offset, size);
  return std::make_shared<FixedSlice>(std::move(whole), offset, size);
}

SourcePtr loaded_source(const Source& source, std::uint64_t offset, std::size_t size) {
  check_range(source, offset, size);
  Memory memory = allocate(size);
  source.read(offset, {memory.get(), size});
  return memory_source(std::move(memory), size, source.name());
}

std::string read_string(const Source& source, std::uint64_t offset, std::size_t size) {
  check_range(source, offset, size);
  std::string text(size, '\0');
  source.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

bool have_equal_contents(const Source& a, const Source& b) {
  constexpr std::uint64_t kBytesAtOnce = 1 << 20;
  if (a.size() != b.size()) return false;
  for (std::uint64_t at = 0; at < a.size(); at += kBytesAtOnce) {
    const std::uint64_t count = std::min(kBytesAtOnce, a.size() - at);
    if (read_string(a, at, count) != read_string(b, at, count)) return false;
  }
  return true;
}

void check_range(const Source& source, std::uint64_t offset, std::uint64_t size) {
  if (fits_within(offset, size, source.size())) return;
  fail(ErrorKind::corrupt,
       "the file is truncated: {} bytes are needed at offset {}, and it has only {} in all", size,
       offset, source.size());
}

void SliceSource::read(std::uint64_t offset, std::span<std::byte> out) const {
  check_range(*this, offset, out.size());
  parent().read(start() + offset, out);
}

const std::byte* SliceSource::address() const {
  const std::byte* const base = parent().address();
  return base == nullptr ? nullptr : base + start();
}

std::shared_ptr<const std::byte> SliceSource::map() const {
  const std::shared_ptr<const std::byte> base = parent().map();
  return base ? std::shared_ptr<const std::byte>(base, base.get() + start()) : nullptr;
}

}  // namespace statedict::detail
