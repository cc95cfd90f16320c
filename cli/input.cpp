#include "input.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/internal.hpp"
#include "core/text.hpp"
#include "plan/select.hpp"
#include "statedict/open.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

struct NamedLimit {
  std::string_view name;
  std::uint64_t Limits::*member;
};

constexpr std::array<NamedLimit, 8> kLimits = {{
    {"depth", &Limits::depth},
    {"names", &Limits::names},
    {"name_bytes", &Limits::name_bytes},
    {"visits", &Limits::visits},
    {"header_bytes", &Limits::header_bytes},
    {"pickle_bytes", &Limits::pickle_bytes},
    {"expanded_bytes", &Limits::expanded_bytes},
    {"inflated_bytes", &Limits::inflated_bytes},
}};
static_assert(sizeof(Limits) == kLimits.size() * sizeof(std::uint64_t), "list the new limit above");

void set_limit(Limits& limits, std::string_view setting) {
  const std::size_t equals = setting.find('=');
  const auto limit = std::ranges::find(kLimits, setting.substr(0, equals), &NamedLimit::name);
  const std::optional<std::uint64_t> value =
      equals == std::string_view::npos ? std::nullopt : parse_index(setting.substr(equals + 1));
  if (limit == kLimits.end() || !value) {
    fail(ErrorKind::invalid_argument,
         "--limit {}: expected NAME=N, with a whole number and one of the names {}",
         printable(setting), limit_names());
  }
  limits.*limit->member = *value;
}

}  // namespace

std::string limit_names() {
  std::vector<std::string> names;
  names.reserve(kLimits.size());
  for (const NamedLimit& limit : kLimits) names.emplace_back(limit.name);
  return list_text(names, names.size());
}

Checkpoint open_input(const std::string& path, const InputArguments& arguments) {
  OpenOptions options{.verify_checksums = !arguments.no_verify};
  for (const std::string& setting : arguments.limits) set_limit(options.limits, setting);
  const Checkpoint file = open(std::filesystem::path(path), options);
  return select(file, {.top_level_key = arguments.key,
                       .include = arguments.include,
                       .exclude = arguments.exclude,
                       .remap = arguments.remap});
}

std::string naming_input(const Checkpoint& checkpoint, const std::function<std::string()>& report) {
  try {
    return report();
  } catch (const Error& error) {
    const Subtree& subtree = Internal::subtree(checkpoint);
    if (std::string_view(error.what()).starts_with(subtree.tree->name)) throw;
    rethrow_in(subtree.description(), error);
  }
}

TransferOptions transfer_options(const InputArguments& arguments, ProgressBar& progress) {
  return {.verify_checksums = !arguments.no_verify, .progress = progress.callback()};
}

}  // namespace statedict::cli
