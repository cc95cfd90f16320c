#include "channel/stored_folder.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/own_store.hpp"
#include "io/sources.hpp"

namespace statedict::detail {

ChannelFolder::ChannelFolder(StorePath place, const StoredChannelOptions& options)
    : place_(std::move(place)), options_(options), is_local_(local_path_of(place_).has_value()) {
  if (options.whole_every == 0) fail(ErrorKind::invalid_argument, "whole_every must be at least 1");
}

StorePath ChannelFolder::at(const std::string& name) const {
  return {place_.store, Folder::joined(place_.name, name)};
}

std::shared_ptr<const ChannelFolder::State> ChannelFolder::look() {
  std::shared_ptr<const State> before = last_seen();
  State now{text_in_store(at(kChannelIndexName))};
  if (now.text == before->text) return before;
  if (!now.text.empty()) {
    try {
      now.index = ChannelIndex::parse(
          *memory_source(borrowed(now.text.data()), now.text.size(), {}), options_.limits);
    } catch (const Error& error) {
      rethrow_in(printable(place_.location()), error);
    }
  }
  if (!before->text.empty() && now.index.id != before->index.id) {
    fail(ErrorKind::not_found, "the channel in {} was removed; open it again",
         printable(place_.location()));
  }
  return remember(std::move(now));
}

std::shared_ptr<const ChannelFolder::State> ChannelFolder::last_seen() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

bool ChannelFolder::commit(const State& old, ChannelIndex next) {
  State state{next.text(), std::move(next)};
  if (!place_.store->write_if(at(kChannelIndexName).name, old.text, state.text)) return false;
  remember(std::move(state));
  return true;
}

std::shared_ptr<const ChannelFolder::State> ChannelFolder::remember(State state) {
  const std::lock_guard lock(mutex_);
  if (state.index.count >= state_->index.count) state_ = std::make_shared<State>(std::move(state));
  return state_;
}

std::function<SourcePtr(const std::string&)> ChannelFolder::opener() const {
  // A web server's folder is reached only through a file in it.
  const Located index = locate_in_store(at(kChannelIndexName), options_.limits);
  return [folder = Folder(index.view, std::string(folder_name(index.name)))](const auto& name) {
    try {
      return folder.open(name);
    } catch (const Error& error) {
      rethrow_in(printable(folder.location(name)), error);
    }
  };
}

}  // namespace statedict::detail
