#include "interrupt.hpp"

#include <atomic>
#include <csignal>
#include <exception>

#include "base/fail.hpp"
#include "terminal.hpp"

namespace statedict::cli {
namespace {

std::atomic<int> pending_signal = 0;
static_assert(std::atomic<int>::is_always_lock_free, "a signal handler sets it");

void note_signal(int number) {
  pending_signal = number;
  // Only a second Ctrl-C means impatience: `timeout` sends its SIGTERM twice.
  if (number == SIGINT) static_cast<void>(std::signal(SIGINT, SIG_DFL));
}

class SignalTrap {
 public:
  explicit SignalTrap(int number) : number_(number), previous_(std::signal(number, note_signal)) {
    // A shell's background job ignores Ctrl-C, and must go on doing so.
    if (previous_ == SIG_IGN) restore();
  }
  SignalTrap(const SignalTrap&) = delete;
  SignalTrap& operator=(const SignalTrap&) = delete;
  ~SignalTrap() { restore(); }

 private:
  void restore() const { static_cast<void>(std::signal(number_, previous_)); }

  int number_;
  decltype(SIG_DFL) previous_;
};

}  // namespace

void defer_interrupts(const std::function<void()>& work) {
  try {
    const SignalTrap interrupt(SIGINT);
    const SignalTrap termination(SIGTERM);
    work();
  } catch (const std::exception& error) {
    if (pending_signal == 0) throw;
    print_error(error.what());
  }
  if (pending_signal != 0) static_cast<void>(std::raise(pending_signal));
  // A container's first process survives a signal that it does not handle.
  throw_if_interrupted();
}

void throw_if_interrupted() {
  if (pending_signal != 0) detail::fail(ErrorKind::io, "interrupted");
}

}  // namespace statedict::cli
