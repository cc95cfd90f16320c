// Sends a learner's newest weights to the threads, processes or machines that use them. The latest
// version wins: a subscriber sees a whole version or none, never an older one, and never holds up a
// publisher.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "statedict/load.hpp"
#include "statedict/store.hpp"

namespace statedict {

namespace detail {
class Exchange;
struct Holding;
struct SubscriberSteps;

/// Making options anew would take most of the time of a poll that finds nothing.
inline const LoadOptions& default_load_options() {
  static const LoadOptions options;
  return options;
}
}  // namespace detail

/// One reader's place in a channel, which it keeps alive. One thread uses it at a time; a copy goes
/// on from the same place by itself.
class STATEDICT_API Subscriber {
 public:
  /// Loads the latest version and returns its number, unless this subscriber has had it already.
  /// It throws what `load` throws, and the version then still counts as new. `TensorView` and
  /// `Checkpoint` fields copy nothing: they hold on to their version.
  template <class Model = Dict>
  std::optional<std::uint64_t> update(Model&& model,
                                      const LoadOptions& options = detail::default_load_options()) {
    if (!has_news({})) return std::nullopt;
    apply(detail::refer_to(std::forward<Model>(model)), options);
    return version_;
  }

  /// Like `update`, but first sleeps until there is a new version, for `timeout` at most.
  template <class Model = Dict>
  std::optional<std::uint64_t> wait(Model&& model, std::chrono::duration<double> timeout,
                                    const LoadOptions& options = {}) {
    if (!has_news(timeout)) return std::nullopt;
    apply(detail::refer_to(std::forward<Model>(model)), options);
    return version_;
  }

  /// The version that it loaded last.
  [[nodiscard]] std::optional<std::uint64_t> version() const noexcept { return version_; }

 private:
  friend class Channel;
  friend struct detail::SubscriberSteps;
  explicit Subscriber(std::shared_ptr<detail::Exchange> exchange)
      : exchange_(std::move(exchange)) {}
  [[nodiscard]] bool has_news(std::chrono::duration<double> timeout) const;
  LoadReport apply(const detail::Field& model, const LoadOptions& options);

  std::shared_ptr<detail::Exchange> exchange_;
  std::uint64_t stamp_ = 0;
  std::optional<std::uint64_t> version_;
  std::shared_ptr<const detail::Holding> holding_;
};

/// For `Channel::stored`.
struct StoredChannelOptions {
  /// Every so many versions, one is also stored whole, for subscribers that are new or far behind.
  std::size_t whole_every = 20;
  Limits limits = {};  ///< For the files that it reads.
};

/// Holds the latest version of a model. Copies are the same channel, and any thread may use it.
class STATEDICT_API Channel {
 public:
  /// A new channel for the threads of this process.
  Channel();

  /// Opens or creates the channel of that name, for this user's processes on this machine. It and
  /// its latest version last until `remove` or a reboot. Throws `Error`.
  [[nodiscard]] static Channel shared(std::string_view name);
  /// Deletes a shared channel, if there is one. Whoever still has it open then gets
  /// `ErrorKind::not_found`, but keeps the versions that it holds.
  static void remove(std::string_view name);

  /// The channel in a folder or a store, which the first publish makes. A version is stored as what
  /// has changed, and an update patches the subscriber's model where it lies. Subscribers need only
  /// read the store, so a web server will do.
  [[nodiscard]] static Channel stored(const std::filesystem::path& folder,
                                      const StoredChannelOptions& options = {});
  /// The same in a store.
  [[nodiscard]] static Channel stored(StorePath place, const StoredChannelOptions& options = {});

  /// Copies whatever `save` takes into the channel. No other thread may change the model meanwhile.
  /// Throws `ErrorKind::invalid_argument` unless `version` is above the latest; the first may be
  /// 0. After any error, the latest version is the one that it was.
  template <class Model = Dict>
  void publish(const Model& model, std::uint64_t version) const {
    send(detail::hold(model), version);
  }
  /// The same for what the filters, transforms and precision of `options` make of it.
  template <class Model = Dict>
  void publish(const Model& model, std::uint64_t version, const SaveOptions& options) const {
    send(detail::hold(model), version, &options);
  }

  /// The latest version. A publisher that restarts goes on from here.
  [[nodiscard]] std::optional<std::uint64_t> version() const;

  /// A subscriber to which the latest version is new.
  [[nodiscard]] Subscriber subscribe() const { return Subscriber(exchange_); }

 private:
  explicit Channel(std::shared_ptr<detail::Exchange> exchange) : exchange_(std::move(exchange)) {}
  void send(const detail::Field& model, std::uint64_t version,
            const SaveOptions* options = nullptr) const;

  std::shared_ptr<detail::Exchange> exchange_;
};

}  // namespace statedict
