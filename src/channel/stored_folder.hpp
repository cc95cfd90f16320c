// A stored channel's place, and the newest index that has been seen there.
#pragma once

#include <mutex>

#include "formats/delta/channel_index.hpp"
#include "statedict/channel.hpp"

namespace statedict::detail {

/// Any thread may use it.
class ChannelFolder {
 public:
  struct State {
    std::string text = {};  ///< Empty before the first version.
    ChannelIndex index = {};
  };

  ChannelFolder(StorePath place, const StoredChannelOptions& options);

  [[nodiscard]] const StoredChannelOptions& options() const { return options_; }
  [[nodiscard]] StorePath at(const std::string& name) const;
  [[nodiscard]] bool is_local() const { return is_local_; }

  /// Reads the index. A cache may give an old one, so the result is the newest seen so far. Throws
  /// `ErrorKind::not_found` if the channel has been removed.
  std::shared_ptr<const State> look();
  [[nodiscard]] std::shared_ptr<const State> last_seen() const;
  /// Replaces the index, unless it is no longer that of `old`.
  bool commit(const State& old, ChannelIndex next);

  /// Opens files by name, all in one view of the store.
  [[nodiscard]] std::function<SourcePtr(const std::string&)> opener() const;

 private:
  std::shared_ptr<const State> remember(State state);

  StorePath place_;
  StoredChannelOptions options_;
  bool is_local_;
  mutable std::mutex mutex_;
  std::shared_ptr<const State> state_ = std::make_shared<State>();
};

}  // namespace statedict::detail
