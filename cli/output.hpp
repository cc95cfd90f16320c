// The options of the commands that write, and what they say of a save.
#pragma once

#include "commands.hpp"
#include "statedict/save.hpp"

namespace statedict::cli {

SaveOptions save_options(const Request& request, const OutputArguments& arguments);

/// Its notes, and a warning for each tensor that lost values, on standard error.
void print_remarks(const SaveReport& report, const OutputArguments& arguments);

}  // namespace statedict::cli
