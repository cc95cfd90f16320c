#include "io/zstd.hpp"

// For the setting that makes a fast level use its Huffman coder.
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>
#include <zstd_errors.h>

#include <new>
#include <vector>

#include "base/fail.hpp"
#include "os/thread_objects.hpp"

namespace statedict::detail {
namespace {

template <auto Create, auto Free>
class ZstdContext {
 public:
  ZstdContext() = default;
  ZstdContext(const ZstdContext&) = delete;
  ZstdContext& operator=(const ZstdContext&) = delete;
  ~ZstdContext() { Free(context_); }

  /// This thread's, which costs more to make than a small frame does. Without one it is this one.
  auto* of_thread() {
    ZstdContext* const kept = thread_object<ZstdContext>();
    return (kept != nullptr ? kept : this)->own();
  }

  auto* own() {
    if (context_ == nullptr && (context_ = Create()) == nullptr) throw std::bad_alloc();
    return context_;
  }

 private:
  decltype(Create()) context_ = nullptr;
};

using ZstdReader = ZstdContext<ZSTD_createDCtx, ZSTD_freeDCtx>;
using ZstdWriter = ZstdContext<ZSTD_createCCtx, ZSTD_freeCCtx>;

std::size_t zstd_result(std::size_t result, ErrorKind kind = ErrorKind::corrupt) {
  if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  if (ZSTD_isError(result) == 0) return result;
  fail(kind, "{} (Zstandard: {})",
       kind == ErrorKind::corrupt ? "its compressed data is damaged" : "it cannot be compressed",
       ZSTD_getErrorName(result));
}

}  // namespace

void zstd_unpack(std::span<const std::byte> packed, std::span<std::byte> out) {
  ZstdReader reader;
  const std::size_t size = zstd_result(ZSTD_decompressDCtx(
      reader.of_thread(), out.data(), out.size(), packed.data(), packed.size()));
  if (size != out.size()) fail(ErrorKind::corrupt, "its compressed data is too short");
}

void zstd_stream(const Source& packed,
                 const std::function<void(std::span<const std::byte>)>& take) {
  ZstdReader reader;
  std::vector<std::byte> input(std::min<std::uint64_t>(ZSTD_DStreamInSize(), packed.size()));
  std::vector<std::byte> output(ZSTD_DStreamOutSize());
  std::size_t pending = 1;
  for (std::uint64_t at = 0; at < packed.size(); at += input.size()) {
    input.resize(std::min<std::uint64_t>(input.size(), packed.size() - at));
    packed.read(at, input);
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    for (bool is_full = false; in.pos < in.size || (is_full && pending != 0);) {
      ZSTD_outBuffer out{output.data(), output.size(), 0};
      pending = zstd_result(ZSTD_decompressStream(reader.own(), &out, &in));
      take(std::span(output).first(out.pos));
      is_full = out.pos == out.size;
    }
  }
  if (pending != 0) fail(ErrorKind::corrupt, "its compressed data is cut short");
}

std::size_t zstd_pack_noise(std::span<const std::byte> bytes, std::span<std::byte> out) {
  ZstdWriter writer;
  ZSTD_CCtx* const context = writer.of_thread();
  // The matches that a search finds by chance cost more than they save, so it takes long strides.
  for (const auto& [setting, value] : {std::pair(ZSTD_c_compressionLevel, -4096),
                                       {ZSTD_c_hashLog, 6},
                                       {ZSTD_c_literalCompressionMode, ZSTD_ps_enable}}) {
    zstd_result(ZSTD_CCtx_setParameter(context, setting, value), ErrorKind::unsupported);
  }
  const std::size_t size =
      ZSTD_compress2(context, out.data(), out.size(), bytes.data(), bytes.size());
  ZSTD_CCtx_reset(context, ZSTD_reset_session_only);
  if (ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall) return 0;
  return zstd_result(size, ErrorKind::unsupported);
}

std::string zstd_pack_text(std::string_view text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(zstd_result(
      ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), ZSTD_CLEVEL_DEFAULT),
      ErrorKind::unsupported));
  return packed;
}

}  // namespace statedict::detail
