// The checkpoints of one training run, by step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "statedict/save.hpp"

namespace statedict {

struct CheckpointFolderOptions {
  std::size_t keep = 3;  ///< How many to keep, with the one just saved. 0 keeps all.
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

  /// Saves durably, and then removes the files of earlier steps beyond `keep`. It removes only
  /// files that a `CheckpointFolder` wrote. Throws as `statedict::save` does.
  template <class Model = Dict>
  SaveReport save(std::uint64_t step, const Model& model,
                  const SaveOptions& options = {}) const {  // NOLINT(modernize-use-nodiscard)
    return save_field(step, detail::hold(model), options);
  }

  /// The newest checkpoint whose every byte has been read and checked. Its notes say which newer
  /// ones were passed over, and why. So does `passed_over`, even if none is left.
  [[nodiscard]] std::optional<Latest> latest(std::vector<std::string>* passed_over = nullptr) const;

 private:
  [[nodiscard]] SaveReport save_field(std::uint64_t step, const detail::Field& model,
                                      const SaveOptions& options) const;

  std::filesystem::path path_;
  CheckpointFolderOptions options_;
};

}  // namespace statedict
