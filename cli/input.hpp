// The options that every command shares, and how they open and read a checkpoint.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "statedict/checkpoint.hpp"
#include "terminal.hpp"
#include "transfer/transfer.hpp"
#include "transforms.hpp"

namespace statedict::cli {

struct InputArguments {
  std::optional<std::string> key = {};
  std::vector<std::string> include = {};
  std::vector<std::string> exclude = {};
  std::vector<std::pair<std::string, std::string>> remap = {};
  std::vector<std::string> limits = {};  ///< Each is "NAME=N".
  bool no_verify = false;
  bool dequantize = false;
  bool recover_names = false;
  TransformArguments transforms = {};

  /// The same arguments without those that select, rename or transform.
  [[nodiscard]] InputArguments for_opening() const {
    return {.limits = limits,
            .no_verify = no_verify,
            .dequantize = dequantize,
            .recover_names = recover_names};
  }
};

/// What the arguments select from `path`, under the new names.
Checkpoint open_input(const std::string& path, const InputArguments& arguments);

/// On standard error, each on a line of its own.
void print_notes(std::span<const std::string> notes);

/// For reading what `open_input` returned. `progress` must outlive the transfer.
detail::TransferOptions transfer_options(const InputArguments& arguments, ProgressBar& progress);

/// Runs `report`, and puts the checkpoint's name before the message of an error that lacks it.
std::string naming_input(const Checkpoint& checkpoint, const std::function<std::string()>& report);

}  // namespace statedict::cli
