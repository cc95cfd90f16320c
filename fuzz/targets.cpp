#include "targets.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <stdexcept>

#include "base/text.hpp"
#include "formats/pytorch/lowering.hpp"
#include "formats/pytorch/script.hpp"
#include "io/sources.hpp"
#include "statedict/open.hpp"
#include "statedict/save.hpp"
#include "statedict/snapshot.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::fuzz {
namespace {

using namespace detail;
namespace fs = std::filesystem;

// Low, so that an input which only meets a limit does not slow the search.
constexpr Limits kLimits = {.names = 10'000,
                            .name_bytes = 1 << 20,
                            .visits = 100'000,
                            .expanded_bytes = 1 << 20,
                            .inflated_bytes = 1 << 20};
constexpr std::size_t kMostTensors = 64;
constexpr std::uint64_t kLargestTensor = 1 << 18;

// A copy must own all that it refers to, and a save must cope with any tree.
void copy_and_walk(Checkpoint& file) {
  const std::vector<std::string> keys = file.keys();
  file = snapshot(file);
  const bool has_parts = file.kind() == Checkpoint::Kind::tensor;
  if (!has_parts && file.keys() != keys) throw std::logic_error("a snapshot changed the keys");
  static_cast<void>(to_bytes(file));
}

template <class Open>
std::size_t exercise(const Open& open_it) {
  std::size_t read = 0;
  try {
    Checkpoint file = open_it();
    const Value& root = *Internal::subtree(file).root;
    static_cast<void>(repr(root));
    static_cast<void>(name_values(root, kLimits, Leaves::all));
    const std::span<const Entry> entries = file.entries();
    for (const Entry& entry : entries.first(std::min(entries.size(), kMostTensors))) {
      if (Internal::tensor(entry)->nbytes() > kLargestTensor) continue;
      try {
        static_cast<void>(entry.read());
        ++read;
      } catch (const Error&) {
        continue;
      }
    }
    if (entries.size() == read) copy_and_walk(file);
  } catch (const Error&) {
    return read;
  }
  return read;
}

std::size_t exercise_bytes(std::string_view input, bool verify_checksums) {
  return exercise([&] {
    return open(std::as_bytes(std::span(input)), {verify_checksums, kLimits});
  });
}

// Hides that its bytes lie in memory, so that no shortcut is taken.
class Streamed final : public NestedSource {
 public:
  explicit Streamed(const SourcePtr& bytes) : NestedSource(bytes, bytes->size()) {}
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    parent().read(offset, out);
  }
};

// Spares the fuzzer the archive around a pickle: every storage is the pickle's own bytes.
Checkpoint open_as_record(const Source& pickle, const StoragePtr& storage) {
  const auto tree = std::make_shared<Tree>();
  tree->limits = kLimits;
  tree->copy_allowance = kLimits.name_bytes;
  const Value* const root = Lowering::read(
      pickle, *tree, [&](const StorageId&) { return storage; }, pickle.size() % 2 == 0);
  return Internal::checkpoint(tree, with_python_optimizer_layout(root, *tree));
}

// The tree, and where each tensor lies. Nullopt if the pickle is refused.
std::optional<std::string> account_of(const Source& pickle, const StoragePtr& storage) {
  try {
    const Checkpoint file = open_as_record(pickle, storage);
    std::string account = repr(*Internal::subtree(file).root, 10'000);
    for (const Entry& entry : file.entries()) {
      account += entry.name() + shape_text(entry.shape());
      for (const Piece& piece : Internal::tensor(entry)->pieces) {
        account += fmt::format("{} {} {} {}", to_string(piece.dtype), piece.offset,
                               shape_text(piece.strides), piece.encoding.plain());
      }
    }
    return account;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::size_t exercise_record(std::string_view input) {
  const SourcePtr source = memory_source(borrowed(input.data()), input.size(), "data.pkl");
  const StoragePtr storage = memory_storage(borrowed(input.data()), input.size());
  const std::optional<std::string> quick = account_of(*source, storage);
  if (!quick) return 0;
  if (account_of(Streamed(source), storage).value_or(*quick) != *quick) {
    throw std::logic_error("a shortcut changed what the pickle says");
  }
  return exercise([&] { return open_as_record(*source, storage); });
}

class Scratch {
 public:
  Scratch() { fs::create_directory(path); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  void write(const std::string& name, std::string_view bytes) const {
    std::ofstream(path / name, std::ios::binary) << bytes;
  }

  const fs::path path = fs::temp_directory_path() / fmt::format("statedict-fuzz-{}", getpid());
};

}  // namespace

std::size_t pickle(std::string_view input) {
  return exercise_bytes(input, true) + exercise_record(input);
}

std::size_t archive(std::string_view input) {
  return exercise_bytes(input, true) + exercise_bytes(input, false);
}

std::size_t folder(std::string_view input) {
  constexpr int kMostFiles = 4;
  std::size_t end = input.find(kNextFile);
  if (end == std::string_view::npos) return archive(input);
  const Scratch scratch;
  const bool distributed = input.starts_with('\x80');
  if (end > 0) {
    scratch.write(distributed ? ".metadata" : "model.safetensors.index.json", input.substr(0, end));
  }
  for (int i = 0; i < kMostFiles && end != std::string_view::npos; ++i) {
    input.remove_prefix(end + kNextFile.size());
    end = input.find(kNextFile);
    scratch.write(
        distributed ? fmt::format("__{}_0.distcp", i) : fmt::format("shard-{}.safetensors", i),
        input.substr(0, end));
  }
  return exercise([&] { return open(scratch.path, {false, kLimits}); });
}

std::size_t gguf(std::string_view input) {
  exercise([&] {
    const Checkpoint file = open(std::as_bytes(std::span(input)), {.limits = kLimits});
    static_cast<void>(file.metadata().keys());
    return open(to_bytes(file, {.format = Format::gguf}));
  });
  exercise([&] {
    const Checkpoint model =
        open(std::as_bytes(std::span(input)), {.limits = kLimits, .recover_names = true});
    return model.files();
  });
  return exercise_bytes(input, true);
}

std::size_t onnx(std::string_view input) {
  return exercise_bytes(input, true) + exercise([&] {
           return open(std::as_bytes(std::span(input)), {.limits = kLimits, .recover_names = true});
         });
}

Checkpoint delta_base() {
  std::vector<std::int16_t> weight(2000);
  for (std::size_t i = 0; i < weight.size(); ++i) weight[i] = static_cast<std::int16_t>(i % 7);
  return snapshot({{"w", weight}, {"tied", weight}, {"b", std::vector{1.0F, 2.0F}}, {"step", 1}});
}

std::size_t delta(std::string_view input) {
  static const Checkpoint base = delta_base();
  std::size_t read = 0;
  for (const bool verify : {false, true}) {
    read += exercise([&] {
      return open(std::as_bytes(std::span(input)),
                  {.verify_checksums = verify, .limits = kLimits, .base = base});
    });
  }
  return read;
}

std::size_t quantized(std::string_view input) {
  const std::size_t end = input.find(kNextFile);
  if (end == std::string_view::npos) return 0;
  const Scratch scratch;
  scratch.write("config.json", input.substr(0, end));
  scratch.write("model.safetensors", input.substr(end + kNextFile.size()));
  return exercise([&] { return open(scratch.path, {.limits = kLimits, .dequantize = true}); });
}

}  // namespace statedict::fuzz
