#include "group/collective_errors.hpp"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/fail.hpp"

namespace statedict::detail {
namespace {

constexpr std::size_t kLongestMessage = std::size_t{64} << 10;

// A user's callback may throw anything.
Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorKind::limit, "out of memory"};
  } catch (const std::exception& error) {
    return {ErrorKind::io, error.what()};
  } catch (...) {
    return {ErrorKind::io, "an unknown exception"};
  }
}

class LoneGroup final : public Group {
  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return 1; }
  void all_gather(const void* own, void* all, std::size_t bytes) override {
    std::memcpy(all, own, bytes);
  }
  void start_broadcast(void* /*data*/, std::size_t /*bytes*/, int /*root*/) override {}
  void finish_broadcast() override {}
};

}  // namespace

std::shared_ptr<Group> lone_group() { return std::make_shared<LoneGroup>(); }

void CollectiveErrors::run(const std::function<void()>& work) {
  try {
    work();
  } catch (...) {
    const Error own = current_error();
    if (!ended_) vote(&own, 0);
    throw;
  }
  agree();
}

bool CollectiveErrors::agree(std::uint64_t value) {
  if (std::optional<Error> error = vote(nullptr, value)) throw *std::move(error);
  return std::ranges::all_of(votes_, [&](const Vote& other) { return other.value == value; });
}

std::uint64_t CollectiveErrors::value_of(int root, std::uint64_t value) {
  agree(value);
  return votes_[root].value;
}

std::vector<std::uint64_t> CollectiveErrors::gather(const std::vector<std::uint64_t>& own) {
  std::vector<std::uint64_t> all(own.size() * group_.size());
  agree();
  if (!own.empty()) group_.all_gather(own.data(), all.data(), std::span(own).size_bytes());
  return all;
}

std::optional<Error> CollectiveErrors::vote(const Error* own, std::uint64_t value) {
  std::string message = own != nullptr ? own->what() : "";
  const Vote vote = own != nullptr ? Vote{std::min(message.size(), kLongestMessage),
                                          static_cast<std::int64_t>(own->kind())}
                                   : Vote{value, -1};
  ended_ = true;  // If the exchange itself fails, as it does for a dead rank, none may follow.
  group_.all_gather(&vote, votes_.data(), sizeof vote);
  ended_ = false;
  const auto failed =
      std::ranges::find_if(votes_, [](const Vote& other) { return other.failure >= 0; });
  if (failed == votes_.end()) return std::nullopt;

  ended_ = true;
  const auto rank = static_cast<int>(failed - votes_.begin());
  message.resize(failed->value);
  group_.finish_broadcast();  // The ranks that did not fail may be in the middle of one.
  group_.start_broadcast(message.data(), message.size(), rank);
  group_.finish_broadcast();
  return Error(static_cast<ErrorKind>(failed->failure),
               fmt::format("rank {} failed: {}", rank, message));
}

}  // namespace statedict::detail
