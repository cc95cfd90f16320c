// Adds versions to a stored channel. Each file has a name of its own, and no subscriber knows of it
// until one conditional write has replaced the index.
#pragma once

#include "channel/stored_folder.hpp"

namespace statedict::detail {

/// Any thread may use it.
class StoredPublisher {
 public:
  explicit StoredPublisher(ChannelFolder& folder) : folder_(folder) {}

  /// The folder has just been looked at.
  void publish(const Checkpoint& weights, std::uint64_t number);

 private:
  void commit(const ChannelFolder::State& old, const StoredVersion& version);
  void remove_unlisted(const ChannelIndex& index) const;

  ChannelFolder& folder_;
  std::mutex mutex_;
  std::optional<Checkpoint> last_;  // In memory, which the next version is written over.
  std::string last_digest_;
  bool has_tidied_ = false;
};

}  // namespace statedict::detail
