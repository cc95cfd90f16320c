#include "input.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/named_limits.hpp"
#include "base/text.hpp"
#include "pipes.hpp"
#include "statedict/remote.hpp"
#include "steps/catalog.hpp"
#include "steps/driver.hpp"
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

bool matches_a_name(const Checkpoint& root, const std::string& text) {
  const Pattern pattern(text);
  return std::ranges::any_of(names_for(root, {.include = {text}}).leaves,
                             [&](const Leaf& leaf) { return pattern.matches(leaf.name); });
}

}  // namespace

Limits limits_of(const InputArguments& arguments) {
  Limits limits = arguments.open.limits;
  for (const std::string& setting : arguments.limits) set_limit(limits, setting);
  return limits;
}

bool is_step(const GivenStep& given, std::string_view name) {
  return given.flag->row != nullptr && given.flag->row->name == name;
}

bool is_filter(const GivenStep& given) {
  return is_step(given, "include") || is_step(given, "exclude");
}

void InputArguments::add_step(const StepFlag& flag, const Words& words) {
  const GivenStep given{&flag, words};
  // The file's own codes become weights before anything else, since most steps need those.
  if (is_step(given, "dequantize")) open.dequantize = true;
  if (is_filter(given)) (is_step(given, "include") ? include : exclude).push_back(words[0]);
  if (!steps.empty() || (!is_filter(given) && !is_step(given, "dequantize")))
    steps.push_back(given);
}

Request request_for(const Checkpoint& file, const InputArguments& arguments) {
  Selection selection{
      .top_level_key = arguments.key, .include = arguments.include, .exclude = arguments.exclude};
  std::vector<GivenStep> steps;
  for (const GivenStep& given : arguments.steps) {
    if (is_step(given, "remap") && steps.empty()) {
      selection.remap.emplace_back(given.words[0], given.words[1]);
    } else if (!is_filter(given)) {
      steps.push_back(given);
    } else if (!matches_a_name(file[arguments.key.value_or("")], given.words[0])) {
      std::erase(is_step(given, "include") ? selection.include : selection.exclude, given.words[0]);
      if (is_step(given, "include") && !steps.empty() && is_step(steps.back(), "include")) {
        steps.back().words[0] += '|' + given.words[0];
      } else {
        steps.push_back(given);
      }
    }
  }
  return {std::move(selection), make_steps(steps)};
}

std::optional<Checkpoint> open_base(const InputArguments& arguments) {
  if (arguments.bases.empty()) return std::nullopt;
  return open_input(arguments.bases.back(),
                    {.limits = arguments.limits,
                     .open = {arguments.open.verify_checksums},
                     .bases = {arguments.bases.begin(), arguments.bases.end() - 1}});
}

Checkpoint open_input(const std::string& path, const InputArguments& arguments) {
  OpenOptions options = arguments.open;
  if (std::optional<Checkpoint> base = open_base(arguments)) options.base = *std::move(base);
  options.limits = limits_of(arguments);
  const Checkpoint file = [&] {
    if (is_pipe(path)) return open_pipe(path, options);
    ProgressBar progress("opening");
    return remote::open(path, options, {.progress = progress.callback()});
  }();
  const Request request = request_for(file, arguments);
  return select(file, request.selection, request.transforms, {},
                {.verify_checksums = options.verify_checksums}, Purpose::unknown);
}

void print_notes(std::span<const std::string> notes) {
  for (const std::string& note : notes) {
    print_error((note.ends_with(IdlePattern::kEnd) ? "warning: " : "note: ") + note);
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
  return {.verify_checksums = arguments.open.verify_checksums, .progress = progress.callback()};
}

}  // namespace statedict::cli
