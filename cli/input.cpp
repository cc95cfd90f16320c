#include "input.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/named_limits.hpp"
#include "base/text.hpp"
#include "pipes.hpp"
#include "statedict/remote.hpp"
#include "steps/select.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

void set_limit(Limits& limits, std::string_view setting) {
  const std::size_t equals = setting.find('=');
  const auto limit = std::ranges::find(kNamedLimits, setting.substr(0, equals), &NamedLimit::name);
  const std::optional<std::uint64_t> value =
      equals == std::string_view::npos ? std::nullopt : parse_index(setting.substr(equals + 1));
  if (limit == kNamedLimits.end() || !value) {
    fail(ErrorKind::invalid_argument,
         "--limit {}: expected NAME=N, with a whole number and one of the names {}",
         printable(setting), limit_names());
  }
  limits.*limit->member = *value;
}

}  // namespace

Checkpoint open_input(const std::string& path, const InputArguments& arguments) {
  OpenOptions options{.verify_checksums = !arguments.no_verify,
                      .dequantize = arguments.dequantize,
                      .recover_names = arguments.recover_names};
  for (const std::string& setting : arguments.limits) set_limit(options.limits, setting);
  const Checkpoint file = [&] {
    if (is_pipe(path)) return open_pipe(path, options);
    ProgressBar progress("opening");
    return remote::open(path, options, {.progress = progress.callback()});
  }();
  return select(file,
                {.top_level_key = arguments.key,
                 .include = arguments.include,
                 .exclude = arguments.exclude,
                 .remap = arguments.remap},
                make_transforms(arguments.transforms), {},
                {.verify_checksums = !arguments.no_verify});
}

void print_notes(std::span<const std::string> notes) {
  for (const std::string& note : notes) {
    print_error((note.ends_with(kMatchesNothing) ? "warning: " : "note: ") + note);
  }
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
