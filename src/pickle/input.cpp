#include "pickle/input.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/shape.hpp"

namespace statedict::detail {

void fail_pickle(std::string_view what) {
  fail(ErrorKind::corrupt, "the pickle is damaged: {}", what);
}

PickleInput::PickleInput(const Source& source, std::uint64_t offset, std::uint64_t most)
    : source_(source), start_(offset), most_(most), window_end_(offset) {}

std::string_view PickleInput::line() {
  std::size_t length = window_.find('\n');
  while (length == std::string_view::npos) {
    const std::size_t searched = window_.size();
    fetch(searched + 1);
    length = window_.find('\n', searched);
  }
  return take(length + 1).substr(0, length);
}

void PickleInput::fetch(std::uint64_t count) {
  const std::uint64_t from = offset();
  if (!fits_within(from, count, source_.size())) {
    fail(ErrorKind::corrupt,
         "the pickle is truncated: it needs {} more at offset {}, and ends after {} bytes", count,
         from, source_.size());
  }
  if (!fits_within(consumed(), count, most_)) {
    fail_limit("the size of the pickle", "pickle_bytes", most_);
  }
  std::uint64_t size = std::min(source_.size() - from, most_ - consumed());
  if (const std::byte* const bytes = source_.address()) {
    window_ = as_text({bytes + from, size});
  } else {
    // Tensors may follow the pickle, so read only a little past what is needed. Doubling keeps a
    // long line linear.
    constexpr std::uint64_t kBlock = std::uint64_t{32} << 10;
    size = std::min(size, std::max<std::uint64_t>({count, kBlock, 2 * window_.size()}));
    const std::size_t kept = window_.size();
    buffer_.erase(0, buffer_.size() - kept);
    buffer_.resize(size);
    source_.read(from + kept, std::as_writable_bytes(std::span(buffer_)).subspan(kept));
    window_ = buffer_;
  }
  window_end_ = from + size;
}

void PickleInput::fail_copies() const {
  fail(ErrorKind::limit,
       "the pickle has its {} bytes copied into {}, which is past the limit of {} times its size",
       consumed(), copied_, kCopiesPerByte);
}

}  // namespace statedict::detail
