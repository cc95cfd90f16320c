#include "io/inflate.hpp"

#include <libdeflate.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <new>
#include <vector>

#include "base/fail.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMiB = 1024 * kKiB;
// A match of 258 bytes takes at least two bits.
constexpr std::uint64_t kBestRatio = 1032;
// libdeflate is about three times as fast as zlib, but needs all input and output in memory.
constexpr std::uint64_t kLargestAtOnce = 8 * kMiB;
// Inflating this much again for each read is cheaper than keeping a cursor.
constexpr std::uint64_t kLargestStateless = 64 * kKiB;
// A cursor takes 40 KiB, so a record's cursors take at most 5 MiB.
constexpr std::size_t kMostAccessPoints = 64;
constexpr std::size_t kMostRecentCursors = 64;
// How far a cursor moves between chances to copy it.
constexpr std::uint64_t kStep = kMiB;

[[noreturn]] void fail_damaged(std::uint64_t size) {
  fail(ErrorKind::corrupt,
       "a compressed record does not expand to the {} bytes that it claims; the file is damaged",
       size);
}

void inflate_at_once(const Source& compressed, std::span<std::byte> out) {
  const std::string input = read_string(compressed, 0, compressed.size());
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  if (libdeflate_deflate_decompress(decompressor.get(), input.data(), input.size(), out.data(),
                                    out.size(), nullptr) != LIBDEFLATE_SUCCESS) {
    fail_damaged(out.size());
  }
}

// A place in the stream from which inflating can go on. zlib's state points back at it, so it
// cannot move.
class Cursor {
 public:
  Cursor() {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Cursor(const Cursor& other) : consumed_(other.consumed_), position_(other.position_) {
    if (inflateCopy(&stream_, const_cast<z_stream*>(&other.stream_)) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor() { inflateEnd(&stream_); }

  [[nodiscard]] std::uint64_t position() const { return position_; }

  // Fills `out`, of at most `kStep` bytes. Returns false if the stream is damaged or ends first.
  bool advance(const Source& compressed, std::span<std::byte> out) {
    run(compressed, out);
    return stream_.avail_out == 0;
  }

  bool is_at_end(const Source& compressed) {
    std::array<std::byte, 1> extra{};
    return run(compressed, extra) == Z_STREAM_END && stream_.avail_out == 1;
  }

 private:
  int run(const Source& compressed, std::span<std::byte> out) {
    std::vector<std::byte> input(std::clamp<std::uint64_t>(out.size(), 4 * kKiB, 128 * kKiB));
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    int status = Z_OK;
    while (status == Z_OK && stream_.avail_out > 0) {
      const auto available = std::min<std::uint64_t>(input.size(), compressed.size() - consumed_);
      compressed.read(consumed_, std::span(input).first(available));
      stream_.next_in = reinterpret_cast<Bytef*>(input.data());
      stream_.avail_in = static_cast<uInt>(available);
      status = inflate(&stream_, Z_NO_FLUSH);
      consumed_ += available - stream_.avail_in;
    }
    position_ += out.size() - stream_.avail_out;
    return status;
  }

  z_stream stream_{};
  std::uint64_t consumed_ = 0;
  std::uint64_t position_ = 0;
};

using CursorPtr = std::unique_ptr<Cursor>;

// Serves reads in any order. Access points at even distances bound the cost of going back. Recent
// cursors serve a reader that goes on, and threads that ask for neighbouring chunks out of turn.
class Seeker {
 public:
  Seeker(const Source& compressed, std::uint64_t size)
      : compressed_(compressed),
        size_(size),
        spacing_(std::max(kStep, size / kMostAccessPoints + 1)) {
    points_.push_back(std::make_unique<Cursor>());
  }

  void read(std::uint64_t offset, std::span<std::byte> out) {
    CursorPtr cursor = cursor_before(offset);
    std::vector<std::byte> skipped(std::min(kStep, offset - cursor->position()));
    while (cursor->position() < offset) {
      advance(*cursor, std::span(skipped).first(std::min(kStep, offset - cursor->position())));
      remember(std::make_unique<Cursor>(*cursor));
    }
    for (std::size_t done = 0; done < out.size(); done += kStep) {
      advance(*cursor, out.subspan(done, std::min<std::uint64_t>(kStep, out.size() - done)));
    }
    if (cursor->position() < size_) {
      remember(std::move(cursor));
    } else if (!cursor->is_at_end(compressed_)) {
      fail_damaged(size_);
    }
    served_ += out.size();
  }

  // Whether it has served the record's worth of bytes, which pays for building the cursors again.
  [[nodiscard]] bool finished() const { return served_ >= size_; }

 private:
  CursorPtr cursor_before(std::uint64_t offset) {
    const Cursor* best = points_.front().get();
    const auto consider = [&](const CursorPtr& other) {
      if (other->position() <= offset && other->position() > best->position()) best = other.get();
    };
    for (auto recent = recent_.begin(); recent != recent_.end(); ++recent) {
      if ((*recent)->position() == offset) {
        CursorPtr exact = std::move(*recent);
        recent_.erase(recent);
        return exact;
      }
      consider(*recent);
    }
    std::ranges::for_each(points_, consider);
    return std::make_unique<Cursor>(*best);
  }

  void advance(Cursor& cursor, std::span<std::byte> out) {
    if (!cursor.advance(compressed_, out)) fail_damaged(size_);
    if (cursor.position() >= points_.back()->position() + spacing_) {
      points_.push_back(std::make_unique<Cursor>(cursor));
    }
  }

  void remember(CursorPtr cursor) {
    if (recent_.size() == kMostRecentCursors) recent_.erase(recent_.begin());
    recent_.push_back(std::move(cursor));
  }

  const Source& compressed_;
  std::uint64_t size_;
  std::uint64_t spacing_;
  std::uint64_t served_ = 0;
  std::vector<CursorPtr> points_;
  std::vector<CursorPtr> recent_;
};

class InflatedSource final : public NestedSource {
 public:
  using NestedSource::NestedSource;

  [[nodiscard]] bool is_sequential() const override { return size() > kLargestStateless; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    check_range(*this, offset, out.size());
    if (out.empty()) return;
    const std::uint64_t larger_side = std::max(size(), parent().size());
    if (out.size() == size() && larger_side <= kLargestAtOnce) {
      inflate_at_once(parent(), out);
    } else if (larger_side <= kLargestStateless) {
      std::vector<std::byte> whole(size());
      inflate_at_once(parent(), whole);
      std::memcpy(out.data(), whole.data() + offset, out.size());
    } else {
      // Threads take turns: each would otherwise inflate the others' chunks to reach its own.
      const std::lock_guard lock(mutex_);
      if (!seeker_) seeker_ = std::make_unique<Seeker>(parent(), size());
      seeker_->read(offset, out);
      if (seeker_->finished()) seeker_.reset();
    }
  }

 private:
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Seeker> seeker_;
};

}  // namespace

SourcePtr inflated_source(SourcePtr compressed, std::uint64_t size) {
  if (size / kBestRatio > compressed->size()) fail_damaged(size);
  return std::make_shared<InflatedSource>(std::move(compressed), size);
}

}  // namespace statedict::detail
