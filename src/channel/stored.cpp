// A channel in a store. A subscriber's model is the base of the next delta, so of the version that
// it holds a subscriber keeps only the names and the hashes.
#include <thread>

#include "base/fail.hpp"
#include "channel/exchange.hpp"
#include "channel/patch.hpp"
#include "channel/stored_publisher.hpp"
#include "formats/delta/read.hpp"
#include "snapshot/pack.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {
namespace {

using OpenFiles = std::map<std::string, SourcePtr>;

// The latest version from its newest whole one, for what cannot be patched. It is opened when it is
// first needed, and takes over the files of the last update, whose bytes may have been fetched.
class WholeVersion {
 public:
  WholeVersion(const ChannelFolder& folder, ChannelIndex index, OpenOptions options,
               OpenFiles earlier)
      : open_(folder.opener()),
        index_(std::move(index)),
        options_(std::move(options)),
        earlier_(std::move(earlier)) {}

  /// For the subscriber's own thread, before it reads any tensor.
  SourcePtr file(const std::string& name) {
    const auto known = earlier_.find(name);
    return known != earlier_.end() ? known->second : earlier_[name] = open_(name);
  }

  Checkpoint checkpoint() {
    const std::lock_guard lock(mutex_);
    if (latest_) return *latest_;
    latest_ = index_.open_latest([&](auto& name) { return used_[name] = file(name); }, options_);
    for (const Entry& entry : latest_->entries())
      tensors_.emplace(entry.name(), Internal::tensor(entry));
    return *latest_;
  }

  // Both ways to the version have one digest, and so the same tensors.
  TensorPtr tensor(const std::string& name) {
    checkpoint();
    return tensors_.at(name);
  }

  /// Ends the update, and returns the files that it needed.
  OpenFiles finish() {
    open_ = nullptr;
    earlier_.clear();
    latest_.reset();
    tensors_.clear();
    return std::move(used_);
  }

 private:
  std::function<SourcePtr(const std::string&)> open_;
  ChannelIndex index_;
  OpenOptions options_;
  OpenFiles earlier_;
  OpenFiles used_;
  std::mutex mutex_;
  std::optional<Checkpoint> latest_;
  std::map<std::string, TensorPtr> tensors_;
};

// Whether the model would go on reading the version, whose files will be removed.
bool keeps_tensors(const Match& match) {
  return std::ranges::any_of(match.states, [](const StateField& state) {
    return std::ranges::any_of(state.items, [](const Item* item) { return !!item->tensor; });
  });
}

}  // namespace

struct Holding {
  std::string tag;
  Checkpoint version;  ///< Its tensors are never read again.
  OpenFiles files;
};

namespace {

class StoredExchange final : public Exchange {
 public:
  StoredExchange(StorePath place, const StoredChannelOptions& options)
      : folder_(std::move(place), options) {}

  [[nodiscard]] std::uint64_t stamp() const override { return folder_.look()->index.count; }

  [[nodiscard]] std::optional<std::uint64_t> version() const override {
    const auto state = folder_.look();
    return state->text.empty() ? std::nullopt : std::optional(state->index.versions.back().number);
  }

  void publish(const Checkpoint& weights, std::uint64_t version) override {
    publisher_.publish(weights, version);
  }

  // A file may be removed while it is read, and a whole version may be intact where a delta is not.
  Delivery deliver(const Field& model, const LoadOptions& options,
                   const Holding* holding) override {
    constexpr int kMostAttempts = 20;
    for (int attempt = 1;; ++attempt) {
      const auto state = folder_.last_seen();
      const ChannelIndex& index = state->index;
      const std::optional<std::size_t> start = cheapest_start(index, holding);
      try {
        return deliver_from(index, start, model, options, holding);
      } catch (const Error& error) {
        const bool is_of_files = error.kind() == ErrorKind::io ||
                                 error.kind() == ErrorKind::corrupt ||
                                 error.kind() == ErrorKind::checksum;
        const bool may_go_on = is_of_files && attempt < kMostAttempts;
        if (may_go_on && folder_.look()->index.count > index.count) continue;
        if (!may_go_on || holding == nullptr)
          rethrow_in(fmt::format("version {}", index.versions.back().number), error);
        holding = nullptr;
      }
    }
  }

  void sleep(std::uint64_t /*stamp*/, std::chrono::nanoseconds timeout) override {
    const std::chrono::milliseconds between_polls(folder_.is_local() ? 2 : 50);
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(timeout, between_polls));
  }

 private:
  // The position of the version that is held, unless starting from a whole one takes fewer bytes.
  static std::optional<std::size_t> cheapest_start(const ChannelIndex& index,
                                                   const Holding* holding) {
    if (holding == nullptr) return std::nullopt;
    const auto held = static_cast<std::size_t>(
        std::ranges::find(index.versions, holding->tag, &StoredVersion::tag) -
        index.versions.begin());
    const std::size_t whole = index.newest_whole();
    if (held + 1 >= index.versions.size()) return std::nullopt;
    if (held >= whole) return held;
    const std::optional<std::uint64_t> bytes = index.bytes_after(held);
    const bool is_cheaper =
        bytes && *bytes - index.bytes_after(whole).value_or(0) <= index.versions[whole].whole_bytes;
    return is_cheaper ? std::optional(held) : std::nullopt;
  }

  Delivery deliver_from(const ChannelIndex& index, std::optional<std::size_t> start,
                        const Field& model, const LoadOptions& options, const Holding* holding) {
    const OpenOptions open{options.verify_checksums, folder_.options().limits};
    const auto whole = std::make_shared<WholeVersion>(
        folder_, index, open, holding != nullptr ? holding->files : OpenFiles());
    Checkpoint latest = start ? holding->version : whole->checkpoint();
    for (std::size_t i = start ? *start + 1 : index.versions.size(); i < index.versions.size();
         ++i) {
      const DeltaBase base{[&] { return latest; }, i == *start + 1,
                           std::bind_front(&WholeVersion::tensor, whole)};
      const StoredVersion& next = index.versions[i];
      latest = open_delta(whole->file(next.delta_name()), base, next.digest, open);
    }

    LoadReport report;
    std::optional<PreparedLoad> load;
    if (options.where || keeps_tensors(load.emplace(model, latest, options).match())) {
      report = detail::load(model, pack(latest, Internal::subtree(latest).tree->name, allocate),
                            options);
    } else {
      report = start ? execute_by_patching(*load, options) : load->execute();
    }
    const StoredVersion& version = index.versions.back();
    return {index.count, version.number, std::move(report),
            std::make_shared<Holding>(Holding{version.tag, latest, whole->finish()})};
  }

  mutable ChannelFolder folder_;
  StoredPublisher publisher_{folder_};
};

}  // namespace
}  // namespace detail

Channel Channel::stored(const std::filesystem::path& folder, const StoredChannelOptions& options) {
  return stored(StorePath(folder_store(folder)), options);
}

Channel Channel::stored(StorePath place, const StoredChannelOptions& options) {
  return Channel(std::make_shared<detail::StoredExchange>(std::move(place), options));
}

}  // namespace statedict
