// Saves to a folder of this machine.
#pragma once

#include <filesystem>
#include <memory>

#include "io/destination.hpp"

namespace statedict::detail {

struct LocalSaveOptions {
  bool overwrite = true;
  bool durable = true;
  /// The usual names of the shards that will be staged. Empty for one file.
  std::vector<std::string> shards = {};
  /// Called while another save commits to the same name. It may throw to give up.
  std::function<void()> while_waiting = {};
};

/// Refuses names that may not be replaced, and removes what killed saves to them have left.
std::unique_ptr<Destination> local_destination(const std::filesystem::path& folder,
                                               CheckpointNames names, LocalSaveOptions options);

}  // namespace statedict::detail
