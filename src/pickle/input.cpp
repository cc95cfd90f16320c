#include "pickle/input.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "io/sources.hpp"
#include "tensor/shape.hpp"

namespace statedict::detail {

void fail_pickle(std::string_view what) {
  fail(ErrorKind::corrupt, "the pickle is damaged: {}", what);
}

void charge_copy(Tree& tree, std::uint64_t bytes) {
  if (bytes > tree.copy_allowance) {
    fail(
        ErrorKind::limit,
        "it uses the same values again and again, past the limit of what its size can account for");
  }
  tree.copy_allowance -= bytes;
}

PickleInput::PickleInput(const Source& source, std::uint64_t offset, const Tree& tree)
    : source_(source),
      start_(offset),
      most_(tree.limits.pickle_bytes),
      free_copies_(tree.copy_allowance),
      window_end_(offset) {}

std::string_view PickleInput::line() {
  std::size_t length = window_.find('\n');
  while (length == std::string_view::npos) {
    const std::size_t searched = window_.size();
    fetch(searched + 1);
    length = window_.find('\n', searched);
  }
  return take(length + 1).substr(0, length);
}

void PickleInput::skip(std::uint64_t count) {
  check_range(source_, offset(), count);
  start_ += count;
  window_end_ = std::max(window_end_, offset() + count);
  window_.remove_prefix(std::min<std::uint64_t>(count, window_.size()));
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
    const std::uint64_t block = std::clamp<std::uint64_t>(consumed(), 512, 32 << 10);
    size = std::min(size, std::max<std::uint64_t>({count, block, 2 * window_.size()}));
    buffer_.erase(0, buffer_.size() - window_.size());
    buffer_.reserve(size);
    // A compressed source may refuse to go on, so memory is touched only as the bytes arrive.
    constexpr std::uint64_t kStep = std::uint64_t{4} << 20;
    for (std::size_t kept = buffer_.size(); kept < size; kept = buffer_.size()) {
      buffer_.resize(std::min(size, kept + kStep));
      source_.read(from + kept, std::as_writable_bytes(std::span(buffer_)).subspan(kept));
    }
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
