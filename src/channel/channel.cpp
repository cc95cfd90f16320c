#include "statedict/channel.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "channel/exchange.hpp"
#include "load/load.hpp"
#include "model/describe.hpp"
#include "save/prepare.hpp"

namespace statedict {

using detail::Exchange;
using detail::fail;
using detail::Field;
using detail::printable;
using detail::rethrow_in;

namespace {

Exchange& held(const std::shared_ptr<Exchange>& exchange) {
  if (!exchange) fail(ErrorKind::invalid_argument, "this channel or subscriber was moved from");
  return *exchange;
}

}  // namespace

void detail::expect_newer(std::uint64_t version, std::optional<std::uint64_t> latest) {
  if (!latest || version > *latest) return;
  fail(ErrorKind::invalid_argument,
       "the channel has version {} already, and this one is not newer; use a higher number",
       *latest);
}

#ifndef __linux__
std::shared_ptr<Exchange> detail::shared_exchange(std::string_view) {
  fail(ErrorKind::unsupported, "channels between processes need Linux");
}
void detail::remove_shared_exchange(std::string_view) {}
#endif

Channel::Channel() : exchange_(detail::local_exchange()) {}

Channel Channel::shared(std::string_view name) {
  try {
    return Channel(detail::shared_exchange(name));
  } catch (const Error& error) {
    rethrow_in(fmt::format("cannot open the channel '{}'", printable(name)), error);
  }
}

void Channel::remove(std::string_view name) {
  try {
    detail::remove_shared_exchange(name);
  } catch (const Error& error) {
    rethrow_in(fmt::format("cannot remove the channel '{}'", printable(name)), error);
  }
}

std::optional<std::uint64_t> Channel::version() const { return held(exchange_).version(); }

void Channel::send(const Field& model, std::uint64_t version, const SaveOptions* options) const {
  try {
    detail::expect_newer(version, this->version());
    std::vector<std::string> notes;
    exchange_->publish(options != nullptr ? prepare_save(model, *options, notes) : describe(model),
                       version);
  } catch (const Error& error) {
    rethrow_in(fmt::format("cannot publish version {}", version), error);
  }
}

detail::Delivery detail::MemoryExchange::deliver(const Field& model, const LoadOptions& options,
                                                 const Holding* /*holding*/) {
  const Publication latest = take();
  Delivery delivery{latest.stamp, latest.version, {}};
  bool kept = static_cast<bool>(options.where);  // It may keep the entries that it is shown.
  try {
    PreparedLoad load(model, latest.weights, options);
    kept = kept || load.match().keeps_source();
    delivery.report = load.execute();
  } catch (const Error& error) {
    rethrow_in(fmt::format("version {}", latest.version), error);
  }
  if (latest.recycle && !kept) latest.recycle();
  return delivery;
}

LoadReport Subscriber::apply(const Field& model, const LoadOptions& options) {
  detail::Delivery delivery = held(exchange_).deliver(model, options, holding_.get());
  stamp_ = delivery.stamp;
  version_ = delivery.version;
  holding_ = std::move(delivery.holding);
  return std::move(delivery.report);
}

bool Subscriber::has_news(std::chrono::duration<double> timeout) const {
  using Clock = std::chrono::steady_clock;
  // Keeps an infinite timeout from overflowing.
  constexpr std::chrono::duration<double> kLongestSleep = std::chrono::hours(1);
  const Clock::time_point start = timeout.count() > 0 ? Clock::now() : Clock::time_point();
  while (held(exchange_).stamp() == stamp_) {
    std::chrono::duration<double> left = timeout;
    if (left.count() > 0) left -= Clock::now() - start;
    if (!(left.count() > 0)) return false;
    exchange_->sleep(stamp_,
                     std::chrono::ceil<std::chrono::nanoseconds>(std::min(left, kLongestSleep)));
  }
  return true;
}

}  // namespace statedict
