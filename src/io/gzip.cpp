#include "io/gzip.hpp"

#include <zlib.h>

#include <algorithm>
#include <new>
#include <vector>

#include "base/fail.hpp"
#include "io/sources.hpp"
#include "io/spool.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b\x08";

class GzipStream {
 public:
  GzipStream(const Source& compressed, bool verify_checksums)
      : compressed_(compressed), verifies_(verify_checksums) {
    constexpr int kEitherHeader = 32;
    if (inflateInit2(&stream_, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
    inflateValidate(&stream_, verifies_ ? 1 : 0);
  }
  GzipStream(const GzipStream&) = delete;
  GzipStream& operator=(const GzipStream&) = delete;
  ~GzipStream() { inflateEnd(&stream_); }

  // Fills `out`, unless the data ends or is damaged first. Returns the part that it filled.
  std::span<std::byte> read(std::span<std::byte> out) {
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    while (status_ == Z_OK && stream_.avail_out > 0) {
      if (stream_.avail_in == 0) refill(out.size());
      status_ = inflate(&stream_, Z_NO_FLUSH);
      // pigz and bgzip write several members, which count as one.
      if (status_ == Z_STREAM_END && is_member_next()) {
        status_ = inflateReset(&stream_);
        inflateValidate(&stream_, verifies_ ? 1 : 0);
      }
    }
    return out.first(out.size() - stream_.avail_out);
  }

  void expect_clean_end() const {
    if (status_ == Z_STREAM_END) return;
    if (status_ == Z_MEM_ERROR) throw std::bad_alloc();
    if (status_ == Z_BUF_ERROR) {
      fail(ErrorKind::corrupt,
           "the file is truncated within its compressed data; was a download interrupted?");
    }
    const std::string_view why = stream_.msg != nullptr ? stream_.msg : "it needs a dictionary";
    if (why != "incorrect data check") {
      fail(ErrorKind::corrupt, "its compressed data is damaged: {}", why);
    }
    fail(ErrorKind::checksum,
         "its compressed data fails its checksum: the file is damaged; to read it regardless, set "
         "verify_checksums to false (--no-verify)");
  }

  [[nodiscard]] std::uint64_t consumed() const { return fetched_ - stream_.avail_in; }

 private:
  void refill(std::size_t wanted) {
    input_.resize(std::min<std::uint64_t>(wanted, compressed_.size() - fetched_));
    compressed_.read(fetched_, input_);
    fetched_ += input_.size();
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(input_.size());
  }

  [[nodiscard]] bool is_member_next() const {
    const std::size_t length = kGzipMagic.size();
    if (stream_.avail_in >= length) {
      return is_gzip({reinterpret_cast<const char*>(stream_.next_in), length});
    }
    return compressed_.size() - consumed() >= length &&
           is_gzip(read_string(compressed_, consumed(), length));
  }

  const Source& compressed_;
  bool verifies_;
  z_stream stream_{};
  int status_ = Z_OK;
  std::vector<std::byte> input_;
  std::uint64_t fetched_ = 0;
};

}  // namespace

bool is_gzip(std::string_view head) { return head.starts_with(kGzipMagic); }

// Deflate with the usual window, and check bits that make the two bytes a multiple of 31.
bool is_zlib(std::string_view head) {
  return head.size() > 2 && head[0] == '\x78' &&
         std::string_view("\x01\x5e\x9c\xda").find(head[1]) != std::string_view::npos;
}

std::string inflated_head(const Source& compressed, std::size_t most) {
  std::string head(most, '\0');
  head.resize(GzipStream(compressed, false).read(std::as_writable_bytes(std::span(head))).size());
  return head;
}

InflatedFile inflate_file(const Source& compressed, bool verify_checksums,
                          const std::function<void(std::uint64_t)>& admit) {
  std::vector<std::byte> buffer(std::size_t{256} << 10);
  GzipStream stream(compressed, verify_checksums);
  const auto spool = std::make_shared<Spool>(0, compressed.name());
  std::uint64_t size = 0;
  for (auto run = stream.read(buffer); !run.empty(); run = stream.read(buffer)) {
    admit(run.size());
    if (size + run.size() > spool->size()) spool->resize(size + run.size() + size / 4);
    spool->write(size, run);
    size += run.size();
  }
  stream.expect_clean_end();
  spool->resize(size);
  return {spool, stream.consumed()};
}

}  // namespace statedict::detail
