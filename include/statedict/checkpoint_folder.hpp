// The checkpoints of one training run, by step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "statedict/store.hpp"

namespace statedict {

namespace detail {
struct KnownSteps;
}

struct CheckpointFolderOptions {
  std::size_t keep = 3;  ///< How many intact steps to keep, with the one just saved. 0 keeps all.
};

/// Its files are called `step-000000100.pt`. One process saves to it, and any may read it.
class STATEDICT_API CheckpointFolder {
 public:
  struct Latest {
    std::uint64_t step;
    Checkpoint checkpoint;
  };

  /// The folder is made by the first save.
  explicit CheckpointFolder(const std::filesystem::path& path,
                            const CheckpointFolderOptions& options = {});
  explicit CheckpointFolder(StorePath place, const CheckpointFolderOptions& options = {});

  /// Saves durably, and then removes the files of earlier steps beyond `keep`. It removes only
  /// files that a `CheckpointFolder` wrote. A step below the latest is a rollback: the later files
  /// stay, and `latest` passes over them. Throws as `statedict::save` does.
  template <class Model = Dict>
  SaveReport save(std::uint64_t step, const Model& model,
                  const SaveOptions& options = {}) const {  // NOLINT(modernize-use-nodiscard)
    return save_field(step, detail::hold(model), options);
  }

  /// The last step saved whose every byte has been read and checked, or nullopt for a new run. Its
  /// notes and `passed_over` name the newer ones that are damaged. Throws if every step is damaged,
  /// or if a file cannot be read at all.
  [[nodiscard]] std::optional<Latest> latest(std::vector<std::string>* passed_over = nullptr) const;

 private:
  [[nodiscard]] SaveReport save_field(std::uint64_t step, const detail::Field& model,
                                      const SaveOptions& options) const;

  StorePath place_;
  CheckpointFolderOptions options_;
  std::shared_ptr<detail::KnownSteps> known_;
};

}  // namespace statedict
