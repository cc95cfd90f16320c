// What the core needs of a library such as MPI, and what it does with that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "statedict/store.hpp"

namespace statedict::detail {

/// Processes that make the same calls in the same order. Sizes are below 2 GiB.
class STATEDICT_API Group {
 public:
  virtual ~Group() = default;
  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  /// Writes each rank's `bytes` to `all`, by rank.
  virtual void all_gather(const void* own, void* all, std::size_t bytes) = 0;
  /// One broadcast is under way at most.
  virtual void start_broadcast(void* data, std::size_t bytes, int root) = 0;
  /// Does nothing if none is.
  virtual void finish_broadcast() = 0;
  /// Throws unless another thread may use it while the program goes on talking.
  virtual void expect_threads() const {}
};

STATEDICT_API LoadReport broadcast(Group& group, const Field& model, int root);
/// `open` may throw on some ranks only.
STATEDICT_API LoadReport load_together(Group& group, const Field& model,
                                       const std::function<Checkpoint()>& open,
                                       const LoadOptions& options);
STATEDICT_API SaveReport save_together(Group& group, const StorePath& folder, const Field& model,
                                       const SaveOptions& options);
/// Keeps the `index`th of `count` parts of an axis.
STATEDICT_API Transform chunk(Selector tensors, std::int64_t axis, int index, int count);

}  // namespace statedict::detail
