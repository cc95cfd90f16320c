// What the fuzzers do with an input: open it, name and print its values, and read its tensors.
// Each returns how many tensors it read, and lets any exception but `Error` escape.
#pragma once

#include <cstddef>
#include <string_view>

#include "statedict/checkpoint.hpp"

namespace statedict::fuzz {

/// A plain pickle or a legacy file, and the same bytes as an archive's data.pkl.
std::size_t pickle(std::string_view input);
/// A zip or tar archive or an .npy file, with and without its checksums.
std::size_t archive(std::string_view input);
/// A safetensors file; or an index, distributed metadata or nothing, and then the files that it
/// names, each after `kNextFile`.
std::size_t folder(std::string_view input);
/// A GGUF file, which is also written again.
std::size_t gguf(std::string_view input);
/// An ONNX model, with and without `recover_names`.
std::size_t onnx(std::string_view input);
/// A config.json and, after `kNextFile`, the safetensors file that it says how to dequantize.
std::size_t quantized(std::string_view input);
/// A delta, without and with checksums. If it has a base, that is `delta_base`.
std::size_t delta(std::string_view input);

/// What tests/stored/v3/delta/whole.delta holds.
Checkpoint delta_base();

inline constexpr std::string_view kNextFile = "\n--next file--\n";

}  // namespace statedict::fuzz
