// New weights in an ONNX model that is built already.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "statedict/store.hpp"

namespace statedict {

/// For `refit`.
struct RefitOptions {
  /// The names of the graph's constants that are not made from the weights, and so stay.
  Strings keep = {};
  bool overwrite = true;  ///< False makes it an error if the new model exists.
  bool durable = true;    ///< Waits until the new model would survive a power cut.
  Limits limits = {};     ///< For the files that it opens.
};

/// What `refit` did.
struct RefitReport {
  /// The JSON of a `Recipe` that makes the graph's tensors, under their names, of such weights.
  std::string recipe;
  std::vector<std::string> replaced;         ///< The names of those tensors.
  std::vector<std::filesystem::path> files;  ///< What it wrote; the model comes last.
  std::vector<std::string> notes;            ///< What it assumed or left as it was, in words.
};

/// Works out by value how each of the graph's tensors was made from `old_weights`, makes it again
/// from `new_weights`, and saves the result atomically. Throws `ErrorKind::mismatch`, and writes
/// nothing, if a changed weight has no sure place or a constant may be made of weights.
STATEDICT_API RefitReport refit(const StorePath& graph, const CheckpointSource& old_weights,
                                const CheckpointSource& new_weights, const StorePath& out,
                                const RefitOptions& options = {});

/// The same for local files.
STATEDICT_API RefitReport refit(const std::filesystem::path& graph,
                                const CheckpointSource& old_weights,
                                const CheckpointSource& new_weights,
                                const std::filesystem::path& out, const RefitOptions& options = {});

}  // namespace statedict
