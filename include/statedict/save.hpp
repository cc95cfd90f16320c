// Saves a model or a checkpoint: atomically, in bounded memory, and to equal bytes for equal input.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "statedict/format.hpp"
#include "statedict/load.hpp"

namespace statedict {

/// The members up to `precision` mean what they do in `LoadOptions`, by the model's names.
struct SaveOptions {
  std::optional<std::string> top_level_key = {};  ///< Saves only what lies under it.
  Strings include = {};                           ///< Patterns that select.
  Strings names = {};                             ///< Exact names that select.
  std::function<bool(const Entry&)> where = {};   ///< A test that selects.
  Strings exclude = {};                           ///< Patterns that win over those.
  Remap remap = {};                               ///< Renames what is selected.
  bool compact_indices = false;                   ///< Closes the gaps between numbered layers.
  std::vector<Transform> transforms = {};         ///< Steps, which run in order.
  /// Floating-point tensors are rounded to this type, as by `transform::cast`.
  std::optional<DType> precision = {};
  /// Patterns of further tensors that `precision` spares, by their saved names.
  Strings keep_precision = {};
  /// Unset, it follows the path's extension, and is `pytorch` for bytes.
  std::optional<Format> format = {};
  /// Added to the header of a safetensors, GGUF or delta file, as by `transform::set_metadata`.
  std::map<std::string, std::string> metadata = {};
  /// Above 0, tensors go into shards of at most this many bytes, with a Hugging Face index.
  std::uint64_t max_shard_size = 0;
  /// False makes it an error if the path exists.
  bool overwrite = true;
  /// Whether to wait until the file would survive a power cut. A save is atomic either way.
  bool durable = true;
  /// For a source that lies in a file.
  bool verify_checksums = true;
  unsigned threads = 0;    ///< 0 means the CPUs that this process may use.
  Progress progress = {};  ///< Told how far it is.
  /// For a mount that can only write a file from start to end, such as a bucket's. Each file is put
  /// together in TMPDIR first. The save is atomic only if the mount can rename.
  bool sequential = false;
  /// For a model's folder or a llama.cpp model: the folder whose config and tokenizer it gets, in
  /// place of the source's.
  CheckpointSource config_from = {};
  /// A model with a config becomes a llama.cpp model in GGUF, and the other way in a folder. This
  /// names its family, or the family's JSON file. Empty, it follows the model; "none" turns it off.
  std::string family = {};
  /// For GGUF: a type or a mixture, such as "F16" or "Q4_K_M". Empty keeps the model's precision.
  std::string outtype = {};
  /// A file of `llama-imatrix`, by which `outtype` weighs each error.
  std::filesystem::path imatrix = {};
  /// For a delta: the earlier checkpoint, so that only what differs from it is written.
  CheckpointSource base = {};
};

/// What a save did.
struct SaveReport {
  std::vector<std::filesystem::path> files;  ///< The one to open comes last.
  /// Empty, since a finite value beyond the range of `precision` fails the save.
  std::map<std::string, std::uint64_t> overflowed;
  std::vector<std::string> notes;  ///< What could not be kept as it was, in words.
  /// For each tensor with any, the values that were too small for `precision`, and became zero.
  std::map<std::string, std::uint64_t> underflowed = {};
};

namespace detail {
STATEDICT_API SaveReport save(const std::filesystem::path& path, const Field& model,
                              const SaveOptions& options);
STATEDICT_API std::vector<std::byte> to_bytes(const Field& model, const SaveOptions& options,
                                              SaveReport* report);
}  // namespace detail

/// Writes `model`, which is any field, a `Checkpoint`, or `{{"name", field}, ...}`. Whatever
/// happens, the path then holds the whole old file or the whole new one. Throws `Error`. No other
/// thread may change the model meanwhile.
///
/// A path that ends in a slash, or is a folder, becomes a Hugging Face folder: it also gets the
/// model's config and files, which change together with the weights.
template <class Model = Dict>
SaveReport save(const std::filesystem::path& path, const Model& model,
                const SaveOptions& options = {}) {
  return detail::save(path, detail::hold(model), options);
}

/// The bytes of the file that `save` would write; `open` reads them. A `report` is told what `save`
/// would return, less the files. Errors and threads are those of `save`.
template <class Model = Dict>
[[nodiscard]] std::vector<std::byte> to_bytes(const Model& model, const SaveOptions& options = {},
                                              SaveReport* report = nullptr) {
  return detail::to_bytes(detail::hold(model), options, report);
}

}  // namespace statedict
