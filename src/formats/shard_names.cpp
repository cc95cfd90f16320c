#include "formats/shard_names.hpp"

#include <fmt/core.h>

#include <array>

#include "io/store.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kIndexInfix = ".index.";
constexpr std::string_view kIndexSuffix = ".index.json";

constexpr auto kUsualNames = std::to_array<std::string_view>({
    "model.safetensors",
    "pytorch_model.bin",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin",
    "adapter_model.safetensors",
    "adapter_model.bin",
});

std::string_view extension_of(std::string_view name) {
  return name.substr(without_extension(name).size());
}

}  // namespace

std::optional<UsualName> parse_usual_name(std::string_view file) {
  const std::string_view whole_stem = without_extension(file);
  const std::string_view stem = whole_stem.substr(0, whole_stem.find('.'));
  const std::string_view variant = whole_stem.substr(std::min(stem.size() + 1, whole_stem.size()));
  if (variant.empty() && stem != whole_stem) return std::nullopt;
  for (std::size_t rank = 0; rank < kUsualNames.size(); ++rank) {
    const std::string_view usual = kUsualNames[rank];
    if (without_extension(usual) == stem && extension_of(usual) == extension_of(file)) {
      return UsualName{rank, variant, stem.starts_with("adapter")};
    }
  }
  return std::nullopt;
}

bool has_usual_name(std::string_view name) {
  return parse_usual_name(file_of_index(name).value_or(std::string(name))).has_value();
}

std::vector<std::string> index_names(std::string_view file) {
  std::string plain = fmt::format("{}{}", file, kIndexSuffix);
  const std::optional<UsualName> usual = parse_usual_name(file);
  if (!usual || usual->variant.empty()) return {std::move(plain)};
  return {fmt::format("{}{}{}.json", kUsualNames[usual->rank], kIndexInfix, usual->variant),
          std::move(plain)};
}

std::optional<std::string> file_of_index(std::string_view index) {
  if (index.ends_with(kIndexSuffix)) {
    return std::string(index.substr(0, index.size() - kIndexSuffix.size()));
  }
  if (!looks_like_index(index)) return std::nullopt;
  const std::string_view usual = index.substr(0, index.find(kIndexInfix));
  const std::string_view variant =
      without_extension(index.substr(usual.size() + kIndexInfix.size()));
  std::string file = fmt::format("{}.{}{}", without_extension(usual), variant, extension_of(usual));
  return index_names(file)[0] == index ? std::optional(std::move(file)) : std::nullopt;
}

bool looks_like_index(std::string_view name) {
  return name.ends_with(".json") && name.find(kIndexInfix) != std::string_view::npos;
}

std::string shard_name(std::string_view file, std::size_t index, std::size_t count,
                       std::string_view tag) {
  return fmt::format("{}-{:05}-of-{:05}{}{}", without_extension(file), index + 1, count, tag,
                     extension_of(file));
}

std::optional<std::string> file_of_shard(std::string_view name) {
  const std::size_t of = name.find("-of-0");
  if (of == std::string_view::npos || name.find("-of-00001.") != std::string_view::npos) {
    return std::nullopt;
  }
  const std::string_view numbered = name.substr(0, of);
  return fmt::format("{}{}", numbered.substr(0, numbered.rfind('-')), extension_of(name));
}

}  // namespace statedict::detail
