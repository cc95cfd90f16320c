// Ctrl-C and SIGTERM, for work that must clean up on a server before the process ends.
#pragma once

#include <functional>

namespace statedict::cli {

/// Runs `work` with both signals held back. If one came, it prints what `work` threw, and the
/// process then dies of that signal. A second Ctrl-C ends it at once.
void defer_interrupts(const std::function<void()>& work);

/// For `work` to call often. Throws `Error` once a signal has come.
void throw_if_interrupted();

}  // namespace statedict::cli
