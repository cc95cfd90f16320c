#include <algorithm>
#include <limits>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "print/tensor_text.hpp"
#include "table.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

// Shared references can make a value's text endless, so even --all has a bound.
constexpr std::size_t kMostTextOfAll = std::size_t{64} << 20;
constexpr std::size_t kMostText = 2000;
constexpr std::size_t kMostChildren = 100;

// A name may also be a key of the metadata or the config. Without one, the file's only tensor is
// shown, or the root of a file that has none.
Checkpoint chosen_value(const Checkpoint& file, const std::optional<std::string>& name) {
  if (name && !file.contains(*name)) {
    if (const Checkpoint metadata = file.metadata(); metadata.contains(*name))
      return metadata[*name];
    if (const Checkpoint config = file.config(); config.contains(*name)) return config[*name];
  }
  if (name) return file[*name];
  const std::vector<Entry>& entries = file.entries();
  if (entries.empty()) return file;
  if (entries.size() == 1) return file[entries[0].name()];
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const Entry& entry : entries) names.push_back(entry.name());
  fail(ErrorKind::invalid_argument, "it holds {}; name the one to show: {}",
       count_text(names.size(), "tensor"), list_text(names));
}

// Line breaks are kept, since configuration files are often stored as text.
std::string string_text(std::string_view text) {
  std::string out;
  do {
    const std::size_t end = std::min(text.find('\n'), text.size());
    out += printable(text.substr(0, end), std::numeric_limits<std::size_t>::max()) + "\n";
    text.remove_prefix(std::min(end + 1, text.size()));
  } while (!text.empty());
  return out;
}

std::string children_text(const std::vector<Child>& items, bool all) {
  const std::size_t shown = all ? items.size() : std::min(items.size(), kMostChildren);
  const std::size_t most = all ? std::max<std::size_t>(kMostTextOfAll / shown, 200) : 200;
  std::vector<Row> rows;
  rows.reserve(shown + 1);
  for (std::size_t i = 0; i < shown; ++i) {
    rows.push_back({{printable(items[i].segment)}, {repr(*items[i].value, most)}});
  }
  if (shown < items.size()) {
    rows.push_back(
        {{fmt::format("{} more; --all lists them", items.size() - shown), Style::faint}});
  }
  return table_text(rows);
}

std::string contents_text(const Checkpoint& chosen, const ShowArguments& arguments) {
  const Subtree& subtree = Internal::subtree(chosen);
  const Value& value = *subtree.root;
  if (const auto* node = value.get<TensorValue>()) {
    ProgressBar progress("reading");
    const PrintOptions options{arguments.digits, arguments.all,
                               transfer_options(arguments.input, progress)};
    const std::string name = subtree.path.empty() ? std::string(kBareTensorName) : subtree.path;
    return tensor_text(name, *node->tensor, options) + "\n";
  }
  if (const auto* text = value.get<String>()) return string_text(*text);
  const std::vector<Child> items = is_number_list(value) ? std::vector<Child>() : children(value);
  if (items.empty()) return repr(value, arguments.all ? kMostTextOfAll : kMostText) + "\n";
  const std::string class_name = printable(chosen.class_name());
  return (class_name.empty() ? "" : paint(Style::strong, class_name) + "\n") +
         children_text(items, arguments.all);
}

}  // namespace

int show(const ShowArguments& arguments) {
  const Checkpoint file = open_input(arguments.file, arguments.input);
  print(naming_input(file,
                     [&] { return contents_text(chosen_value(file, arguments.name), arguments); }));
  print_notes(file.notes());
  return 0;
}

}  // namespace statedict::cli
