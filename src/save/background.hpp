// The saves that this process has under way on other threads. It keeps saves to one place in the
// order of their calls, and fails the program over an error that nobody looked at.
#pragma once

#include <memory>
#include <string>

#include "statedict/load.hpp"

namespace statedict::detail {

/// Any thread may use it.
class BackgroundSave {
 public:
  /// From now until `end`, later saves to `location`, a path or a URL, wait for this one.
  explicit BackgroundSave(const std::string& location);
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;
  ~BackgroundSave() { release(); }

  /// Waits for the earlier ones. The calling thread's saves then wait for nothing, until `end`.
  void begin();
  void end();

  /// Unless `acknowledge` is called, the program prints `message` as it ends, with exit status 1.
  void fail(std::string message);
  void acknowledge();

  struct State;

 private:
  void release();

  std::shared_ptr<State> state_;
};

/// Waits for the background saves to `location`, to a folder around it or to a file in it. It
/// calls `progress` meanwhile, which may throw to cancel.
void wait_for_background_saves(const std::string& location, const Progress& progress);

}  // namespace statedict::detail
