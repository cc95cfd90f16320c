// The checkpoints of one training run, by step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "statedict/store.hpp"

namespace statedict {

namespace detail {
class Group;
class Run;
struct RunAccess;
}  // namespace detail

/// What was measured at a step, by name.
using Metrics = std::map<std::string, double>;

/// Which steps stay. So does the last one that is finite, whatever they say.
struct CheckpointFolderOptions {
  /// The step with the least or the greatest value of a metric.
  struct Best {
    /// Which end is the best.
    enum class Is { min, max };
    std::string metric = {};  ///< Empty keeps none.
    Is is = Is::min;          ///< Whether the least or the greatest is kept.
  };

  std::size_t keep = 3;  ///< How many intact steps to keep, with the one just saved. 0 keeps all.
  std::uint64_t keep_every = 0;  ///< Above 0, its multiples stay too.
  Best keep_best = {};           ///< That step stays too.
  /// Such as `mpi::group()`. Every rank then calls `save`, `save_async` and `restore`.
  std::shared_ptr<detail::Group> group = {};
};

/// A step is the file `step-000000100.pt`, or with a group the distributed checkpoint
/// `step-000000100/`. One run saves to it, and any process may read it. Each call first waits for
/// the last `save_async`.
class STATEDICT_API CheckpointFolder {
 public:
  /// What `latest` found.
  struct Latest {
    std::uint64_t step;     ///< Its number.
    Checkpoint checkpoint;  ///< Its contents.
  };

  /// The folder is made by the first save.
  explicit CheckpointFolder(const std::filesystem::path& path,
                            const CheckpointFolderOptions& options = {});
  /// The same in a store.
  explicit CheckpointFolder(StorePath place, const CheckpointFolderOptions& options = {});

  /// Saves durably, and then removes the earlier steps that need not stay. It removes only what a
  /// `CheckpointFolder` wrote. A step below the latest is a rollback: the later ones stay, and are
  /// passed over. Values that differ among the ranks are kept for each. Throws as
  /// `statedict::save`.
  template <class Model = Dict>
  SaveReport save(std::uint64_t step, const Model& model,  // NOLINT(modernize-use-nodiscard)
                  const SaveOptions& options = {}, const Metrics& metrics = {}) const {
    return save_field(step, detail::hold(model), options, metrics);
  }

  /// Takes a snapshot, and does the rest of `save` on another thread, as `statedict::save_async`.
  template <class Model = Dict>
  [[nodiscard]] std::future<SaveReport> save_async(std::uint64_t step, const Model& model,
                                                   const SaveOptions& options = {},
                                                   const Metrics& metrics = {}) const {
    return save_field_async(step, detail::hold(model), options, metrics);
  }

  /// Loads the last step that is intact, and returns it, or nullopt for a new run. It throws as
  /// `load` does, and if every step is damaged; no rank's model has changed then. The notes of
  /// `report` name the damaged steps that it passed over.
  template <class Model = Dict>
  std::optional<std::uint64_t> restore(Model&& model, const LoadOptions& options = {},
                                       LoadReport* report = nullptr) const {
    return restore_field(detail::refer_to(std::forward<Model>(model)), options, report);
  }

  /// The steps that were saved whole and not rolled back, the oldest first.
  [[nodiscard]] std::vector<std::uint64_t> steps() const;
  /// It reads no tensor. Throws `ErrorKind::not_found` for a step that is not there.
  [[nodiscard]] Checkpoint open(std::uint64_t step) const;

  /// The last step saved whose every byte has been read and checked, or nullopt for a new run. Its
  /// notes and `passed_over` name the newer ones that are damaged. Throws if every step is damaged,
  /// or if a file cannot be read at all.
  [[nodiscard]] std::optional<Latest> latest(std::vector<std::string>* passed_over = nullptr) const;

 private:
  friend struct detail::RunAccess;
  [[nodiscard]] SaveReport save_field(std::uint64_t step, const detail::Field& model,
                                      const SaveOptions& options, const Metrics& metrics) const;
  [[nodiscard]] std::future<SaveReport> save_field_async(std::uint64_t step,
                                                         const detail::Field& model,
                                                         const SaveOptions& options,
                                                         const Metrics& metrics) const;
  [[nodiscard]] std::optional<std::uint64_t> restore_field(const detail::Field& model,
                                                           const LoadOptions& options,
                                                           LoadReport* report) const;

  std::shared_ptr<detail::Run> run_;
};

}  // namespace statedict
