// The options that every command shares, and how they open and read a checkpoint.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "statedict/open.hpp"
#include "steps.hpp"
#include "steps/select.hpp"
#include "terminal.hpp"
#include "transfer/transfer.hpp"

namespace statedict::cli {

struct InputArguments {
  std::optional<std::string> key = {};
  std::vector<std::string> include = {};
  std::vector<std::string> exclude = {};
  /// In the order given, with the filters that follow a step among them.
  std::vector<GivenStep> steps = {};
  std::vector<std::string> limits = {};  ///< Each is "NAME=N".
  OpenOptions open = {};
  std::vector<std::string> bases = {};  ///< Each but the first is a delta from the one before.

  /// The same arguments without those that select, rename or transform.
  [[nodiscard]] InputArguments for_opening() const {
    return {.limits = limits, .open = open, .bases = bases};
  }

  void add_step(const StepFlag& flag, const Words& words);
};

Limits limits_of(const InputArguments& arguments);

/// `name` is as in C++.
bool is_step(const GivenStep& given, std::string_view name);
bool is_filter(const GivenStep& given);

/// What the arguments ask of one checkpoint.
struct Request {
  detail::Selection selection;
  std::vector<Transform> transforms;
};

/// A filter chooses among the file's names, wherever it is given. Only one that matches none of
/// those runs at its place among the steps.
Request request_for(const Checkpoint& file, const InputArguments& arguments);

/// The last of the bases. Nullopt if there is none.
std::optional<Checkpoint> open_base(const InputArguments& arguments);

/// What the arguments select from `path`, after the steps.
Checkpoint open_input(const std::string& path, const InputArguments& arguments);

/// On standard error, each on a line of its own.
void print_notes(std::span<const std::string> notes);

/// For reading what `open_input` returned. `progress` must outlive the transfer.
detail::TransferOptions transfer_options(const InputArguments& arguments, ProgressBar& progress);

/// Runs `report`, and puts the checkpoint's name before the message of an error that lacks it.
std::string naming_input(const Checkpoint& checkpoint, const std::function<std::string()>& report);

}  // namespace statedict::cli
