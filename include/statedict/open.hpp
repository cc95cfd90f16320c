// Opens a checkpoint of any format, told by its content. Nothing in a file is ever executed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "statedict/checkpoint.hpp"
#include "statedict/error.hpp"
#include "statedict/limits.hpp"

namespace statedict {

class Store;

/// A checkpoint that an option names: by its path, by its store, or one that is open.
using CheckpointSource = std::variant<std::filesystem::path, std::shared_ptr<Store>, Checkpoint>;

/// For `open`.
struct OpenOptions {
  /// False ignores the file's checksums, now and in every later read of this checkpoint.
  bool verify_checksums = true;
  Limits limits = {};  ///< What the file may cost.
  /// Gives a quantized model's weights as float32, with the names, shapes and orientation that they
  /// have in the unquantized one. The `config.json` beside the tensors says how.
  bool dequantize = false;
  /// Gives the anonymous, transposed weights of an ONNX model the names and orientation that they
  /// had in PyTorch, where the graph shows them. A llama.cpp model gets the names, the config and
  /// the tokenizer that it had in transformers, and keeps its blocks.
  bool recover_names = false;
  /// What a delta was made from. Opening the delta reads all of it, to check its digest.
  CheckpointSource base = {};
};

namespace detail {
/// `open` without a llama.cpp model's `recover_names`, so that a linker can drop the families.
STATEDICT_API Checkpoint open_local(const std::filesystem::path& path, const OpenOptions& options);
}  // namespace detail

/// Opens a file, a folder or the index of a sharded checkpoint. It reads no tensor. Throws `Error`.
STATEDICT_API Checkpoint open(const std::filesystem::path& path, const OpenOptions& options);
/// The same with the default options, which need none of the model families' code.
STATEDICT_API Checkpoint open(const std::filesystem::path& path);
/// Opens bytes without copying them. They must outlive the checkpoint and its views, unchanged.
STATEDICT_API Checkpoint open(std::span<const std::byte> bytes, const OpenOptions& options = {});
/// Opens bytes and takes them over.
STATEDICT_API Checkpoint open(std::vector<std::byte>&& bytes, const OpenOptions& options = {});

/// Reads a bare tensor or the file's only one. Throws `Error`, which lists the names if there are
/// several.
STATEDICT_API Tensor load_tensor(const std::filesystem::path& path);
/// Reads the tensor of that name. Throws `ErrorKind::not_found`, with the nearest names.
STATEDICT_API Tensor load_tensor(const std::filesystem::path& path, std::string_view name);

}  // namespace statedict
