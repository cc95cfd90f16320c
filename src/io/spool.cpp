#include "io/spool.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

template <class Use>
void use_temporary_file(const Use& use) {
  try {
    use();
  } catch (const Error& error) {
    rethrow_in("a temporary file in TMPDIR", error);
  }
}

}  // namespace

Spool::Spool(std::uint64_t size, std::string name, bool prefers_file) : name_(std::move(name)) {
  if (prefers_file) file_ = File::temporary(size);
  resize(size);
}

void Spool::resize(std::uint64_t size) {
  const std::uint64_t capacity = memory_.get_deleter().bytes;
  const std::span<const std::byte> kept(memory_.get(), memory_ ? std::min(size_, size) : 0);
  if (file_.is_open()) {
    if (size > size_) use_temporary_file([&] { file_.reserve(size); });
  } else if (size > capacity) {
    if (size > kLargestSpoolInMemory) file_ = File::temporary(size);
    const Memory old = std::exchange(memory_, file_.is_open() ? Memory() : allocate(size));
    write(0, kept);
  }
  size_ = size;
}

void Spool::read(std::uint64_t offset, std::span<std::byte> out) const {
  check_range(*this, offset, out.size());
  if (file_.is_open()) return use_temporary_file([&] { file_.read(offset, out); });
  if (!out.empty()) std::memcpy(out.data(), memory_.get() + offset, out.size());
}

void Spool::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  if (file_.is_open()) return use_temporary_file([&] { file_.write(offset, bytes); });
  MemorySink(memory_.get()).write(offset, bytes);
}

}  // namespace statedict::detail
