// Moves weights between the ranks of an MPI program. Link `statedict::mpi`.
//
// `broadcast`, `load` and `save` are collective: every rank of the communicator calls them, in the
// same order. If one rank fails, all throw an `Error` of the same kind, and the others' names that
// rank. MPI is called only from the calling thread; initialize it with `MPI_THREAD_FUNNELED` at
// least.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <utility>

#include "statedict/statedict.hpp"

namespace statedict {

namespace detail {
STATEDICT_API LoadReport mpi_broadcast(const Field& model, int root, MPI_Comm ranks);
STATEDICT_API LoadReport mpi_load(const Field& model, const std::function<Checkpoint()>& open,
                                  const LoadOptions& options, MPI_Comm ranks);
STATEDICT_API SaveReport mpi_save(const StorePath& folder, const Field& model,
                                  const SaveOptions& options, MPI_Comm ranks);
}  // namespace detail

namespace mpi {

/// Loads the `model` of `root` into that of every other rank; the report of `root` is empty. If the
/// names or shapes do not fit on some rank, no rank's model changes.
template <class Model = Dict>
LoadReport broadcast(Model&& model, int root = 0, MPI_Comm ranks = MPI_COMM_WORLD) {
  return detail::mpi_broadcast(detail::refer_to(std::forward<Model>(model)), root, ranks);
}

/// Keeps this rank's part of an axis, cut as `torch.chunk` and DTensor's `Shard` cut it: the last
/// parts may be short or empty. It is not collective.
[[nodiscard]] STATEDICT_API Transform shard(Selector tensors, std::int64_t axis,
                                            MPI_Comm ranks = MPI_COMM_WORLD);

/// Like `statedict::load`, on every rank. With `shard` among the transforms, each reads only its
/// own slices, and the ranks share out the checking of those tensors' checksums. If the names or
/// shapes do not fit on some rank, no rank's model changes.
template <class Model = Dict>
LoadReport load(Model&& model, const std::filesystem::path& path, const LoadOptions& options = {},
                MPI_Comm ranks = MPI_COMM_WORLD) {
  const auto opened = [&] { return open(path, {.verify_checksums = options.verify_checksums}); };
  return detail::mpi_load(detail::refer_to(std::forward<Model>(model)), opened, options, ranks);
}

/// The same from a checkpoint that each rank has opened, for example with raised limits.
template <class Model = Dict>
LoadReport load(Model&& model, const Checkpoint& source, const LoadOptions& options = {},
                MPI_Comm ranks = MPI_COMM_WORLD) {
  return detail::mpi_load(
      detail::refer_to(std::forward<Model>(model)), [&] { return source; }, options, ranks);
}

/// Writes a `torch.distributed.checkpoint` into a folder that all ranks share. The `shard` rules
/// among the transforms say which of the model's tensors are this rank's parts, and each rank
/// writes those. The others must be equal on all ranks. The folder then holds the whole old
/// checkpoint or the whole new one.
template <class Model = Dict>
SaveReport save(const std::filesystem::path& folder, const Model& model,
                const SaveOptions& options = {}, MPI_Comm ranks = MPI_COMM_WORLD) {
  return detail::mpi_save(folder_store(folder), detail::hold(model), options, ranks);
}

/// The same in a store, such as a bucket.
template <class Model = Dict>
SaveReport save(const StorePath& folder, const Model& model, const SaveOptions& options = {},
                MPI_Comm ranks = MPI_COMM_WORLD) {
  return detail::mpi_save(folder, detail::hold(model), options, ranks);
}

/// The ranks that share a `CheckpointFolder`. It is collective. The folder's `save_async` needs
/// `MPI_THREAD_MULTIPLE`.
[[nodiscard]] STATEDICT_API std::shared_ptr<detail::Group> group(MPI_Comm ranks = MPI_COMM_WORLD);

}  // namespace mpi
}  // namespace statedict
