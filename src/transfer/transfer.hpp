// The only code that moves tensor bytes. It reads, checks, converts and reorders them in pieces
// that fit the cache, on several threads. Queue all the work of one operation, then `run` it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "statedict/buffer.hpp"
#include "tensor/lazy_tensor.hpp"
#include "transfer/kernels.hpp"

namespace statedict::detail {

class KernelInputs;

struct TransferOptions {
  bool verify_checksums = true;
  unsigned threads = 0;  ///< 0 means the CPUs that this process may use.
  /// Told the bytes done and their total, on the thread that calls `run`. It may throw to cancel.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress = {};
  /// Whether chunks are copies even of memory, so that their bytes cannot change while in use.
  bool copy_chunks = false;
  /// False makes `run` throw `ErrorKind::range` for a finite value that its type cannot hold. A
  /// caller that sets it must look at the losses.
  bool counts_overflow = false;
  bool writes_past_cache = false;  ///< See `Transfer::write_past_cache`.
};

/// A run of a tensor's elements in row-major order. The bytes are aligned for their dtype, and
/// valid until the callback returns.
struct Chunk {
  std::int64_t first;
  std::int64_t count;
  std::span<const std::byte> bytes;
};

/// Each call that queues work first admits its tensors, and so throws for an unreadable one, for
/// one past the expansion limit, and for a dtype that does not convert. `name` is only for
/// messages, and must live until `run` returns.
class Transfer {
 public:
  /// Identifies queued work. Jobs are numbered from 0.
  using Job = std::size_t;
  static constexpr Job kNoJob = static_cast<Job>(-1);  ///< It has lost nothing.

  explicit Transfer(TransferOptions options = {});
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  /// Makes room for so many jobs.
  void reserve(std::size_t jobs);

  /// Says that the destinations are in no cache, and too large for one. New pages are not: the
  /// system has just cleared them.
  void write_past_cache();

  /// Writes `source` to `destination`, which has the same shape.
  Job copy(std::string_view name, TensorPtr source, Buffer destination);
  /// The same to row-major host memory.
  Job copy(std::string_view name, TensorPtr source, void* out, DType dtype);
  /// Hands all of `source`, as `dtype`, to `consume`: in any order, and from several threads at
  /// once.
  Job stream(std::string_view name, TensorPtr source, DType dtype,
             std::function<void(const Chunk&)> consume);
  /// Like `stream`, for matching chunks of two tensors that have equally many elements. Each comes
  /// in its own dtype, and the chunks' bounds do not depend on the threads.
  Job stream_pair(std::string_view name, TensorPtr a, TensorPtr b,
                  std::function<void(const Chunk& a, const Chunk& b)> consume);
  /// Calls `work` once for each of `steps`, in any order and from several threads at once. A step
  /// handles about `step_bytes`, and reads what it needs of the `inputs` in row-major runs.
  Job for_each_step(std::string_view name, std::vector<TensorPtr> inputs, std::int64_t steps,
                    std::int64_t step_bytes,
                    std::function<void(KernelInputs& inputs, std::int64_t step)> work);
  /// Finds whatever would make `copy` fail because of the bytes, and moves none: it checks
  /// checksums, and runs the kernels that may refuse their inputs. Its cost follows the stored
  /// size, not the expanded one. It keeps remote bytes, so that no network can fail the copy.
  Job check(std::string_view name, TensorPtr source);
  /// Like `check`, but reads every byte of the storages even if they have no checksum.
  Job verify(std::string_view name, TensorPtr source, bool keeps = false);

  /// Does the queued work, once. Checksums are settled last, so what was written or consumed counts
  /// only if this returns. Throws the first error, with the file and the tensor's name.
  void run();

  /// What the job's conversions lost. Valid after `run`.
  [[nodiscard]] Losses losses(Job job) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace statedict::detail
