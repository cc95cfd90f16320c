// A save on another thread, for the features that are built on one.
#pragma once

#include "statedict/save_async.hpp"

namespace statedict::detail {

/// Later saves to `location` wait for `work`, and an error that nobody asks for fails the program.
std::future<SaveReport> start_saving(const std::string& location, std::function<SaveReport()> work);

}  // namespace statedict::detail
