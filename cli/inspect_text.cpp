#include "inspect_text.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "callables.hpp"
#include "name_tree.hpp"
#include "table.hpp"
#include "tensor/blocks.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

// Enough for a run's settings, but not for a vocabulary.
constexpr std::size_t kMostValues = 50;

Cell size_cell(std::uint64_t bytes, Style style = Style::plain) {
  return {size_text(bytes), style, true};
}

void add_statistics(Row& row, const Statistics& statistics) {
  const auto add = [&](std::string_view label, double value, std::uint64_t values_needed) {
    row.push_back(
        {statistics.finite >= values_needed ? fmt::format("{} {: .4g}", label, value) : ""});
  };
  add("min", statistics.min, 1);
  add("max", statistics.max, 1);
  add("mean", static_cast<double>(statistics.mean), 1);
  add("std", statistics.deviation(), 2);
  row.push_back({statistics.nans > 0 ? fmt::format("{} NaN", statistics.nans) : "", Style::bad});
  row.push_back({statistics.infinities > 0 ? fmt::format("{} inf", statistics.infinities) : "",
                 Style::warning});
}

class TreeRows {
 public:
  TreeRows(const Inventory& inventory, const TextOptions& options)
      : inventory_(inventory), options_(options), names_(inventory, options.fold) {
    add_children(names_.groups(names_.root()), std::nullopt);
  }

  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }

 private:
  using Group = NameTree::Group;

  // The root's children have no `indent`, and no lines that lead to them.
  void add_children(std::vector<Group> groups, const std::optional<std::string>& indent) {
    std::size_t values = 0;
    std::size_t hidden = 0;
    std::erase_if(groups, [&](const Group& group) {
      if (options_.all_values || group.node->totals.tensors > 0 || ++values <= kMostValues) {
        return false;
      }
      hidden += group.count;
      return true;
    });
    const auto lead = [&](const char* line) { return indent ? *indent + line : ""; };
    for (std::size_t i = 0; i < groups.size(); ++i) {
      const bool last = i + 1 == groups.size() && hidden == 0;
      add_group(std::move(groups[i]), lead(last ? "└─ " : "├─ "), lead(last ? "   " : "│  "));
    }
    if (hidden > 0) {
      rows_.push_back({{lead("└─ ") + quantity_text(hidden, "more value") + "; --all lists them",
                        Style::faint}});
    }
  }

  void add_group(Group group, const std::string& lead, const std::string& indent) {
    // A chain of only children takes one line.
    std::vector<Group> below = names_.groups(*group.node);
    while (below.size() == 1 && group.node->class_name.empty()) {
      group = {below[0].node, group.label + "." + below[0].label, group.count * below[0].count};
      below = names_.groups(*group.node);
    }
    const NameTree::Node& node = *group.node;
    std::string name = lead + group.label;
    if (group.count > 1) name += fmt::format(" ({} times)", group.count);
    Row& row = rows_.emplace_back(Row{{std::move(name), node.item ? Style::plain : Style::strong}});
    const Cell note{group.count > 1 ? "each" : "", Style::faint};
    if (node.item) return describe(row, *node.item, note);
    if (!node.class_name.empty()) {
      row.push_back({printable(node.class_name), Style::faint});
    } else if (node.totals.bytes > 0) {
      row.insert(row.end(), {{}, {}, size_cell(node.totals.bytes, Style::faint), note});
    }
    add_children(std::move(below), indent);
  }

  void describe(Row& row, std::size_t index, const Cell& note) const {
    const Item& item = inventory_.items[index];
    if (!item.tensor) return row.push_back({value_text(item), Style::good});
    const LazyTensor& tensor = *item.tensor;
    row.push_back({std::string(type_text(tensor)), Style::type});
    row.push_back({shape_text(item)});
    row.push_back(size_cell(stored_bytes(tensor), item.tied_to ? Style::faint : Style::plain));
    if (const auto checksum = inventory_.checksum(index)) row.push_back({*checksum});
    if (const Statistics* statistics = inventory_.statistics(index))
      add_statistics(row, *statistics);
    if (tensor.failure) {
      row.push_back({"unreadable: " + printable(tensor.failure->what()), Style::bad});
    } else if (item.tied_to) {
      row.push_back({"tied to " + printable(inventory_.items[*item.tied_to].name), Style::warning});
    } else {
      row.push_back(note);  // Even if empty, so that the cell before it keeps to its column.
    }
  }

  const Inventory& inventory_;
  TextOptions options_;
  NameTree names_;
  std::vector<Row> rows_;
};

// A list takes one line, even a vocabulary.
std::string metadata_value_text(const Value& value, bool all) {
  constexpr std::size_t kWidth = 80;
  if (const auto* text = value.get<String>()) return printable(*text, all ? text->npos : kWidth);
  const auto* list = value.get<Sequence>();
  const std::string start = repr(value, kWidth);
  return list != nullptr && start.ends_with("...]")
             ? quantity_text(list->items.size(), "item") + ": " + start
             : start;
}

std::string settings_text(const std::string& title, const Checkpoint& metadata, bool all) {
  const std::vector<Child> items = children(*Internal::subtree(metadata).root);
  std::vector<Row> rows = {{{title, Style::strong}}};
  for (const auto& [key, value] : items) {
    if (!all && rows.size() > kMostValues) {
      rows.push_back(
          {{fmt::format("  {} more; --all lists them", items.size() - kMostValues), Style::faint}});
      break;
    }
    rows.push_back({{"  " + printable(key)}, {metadata_value_text(*value, all), Style::good}});
  }
  return items.empty() ? "" : table_text(rows) + "\n";
}

// None is left out, since a file could hide one behind many.
std::string callables_text(const Tree& tree) {
  std::string out;
  for (const std::string& name : foreign_callables(tree)) {
    out += "  " + paint(Style::warning, printable(name)) + "\n";
  }
  if (out.empty()) return out;
  return paint(Style::strong, "foreign callables") +
         paint(Style::faint, " (Python would import these; statedict runs none)") + "\n" + out +
         "\n";
}

Row totals_row(Cell label, const Totals& totals) {
  // A space in place of the plural's ending keeps the numbers in line.
  const auto cell = [](std::uint64_t count, std::string_view noun) {
    return Cell{quantity_text(count, noun) + (count == 1 ? " " : ""), Style::plain, true};
  };
  return {std::move(label), cell(totals.tensors, "tensor"), cell(totals.elements, "element"),
          size_cell(totals.bytes)};
}

std::string totals_text(const Inventory& inventory) {
  std::vector<Row> rows;
  if (inventory.totals_by_dtype.size() > 1 || !inventory.totals_by_blocks.empty()) {
    for (const auto& [dtype, totals] : inventory.totals_by_dtype) {
      rows.push_back(totals_row({std::string(to_string(dtype)), Style::type}, totals));
    }
    for (const auto& [name, totals] : inventory.totals_by_blocks) {
      rows.push_back(totals_row({std::string(name), Style::type}, totals));
    }
  }
  rows.push_back(totals_row({"total", Style::strong}, inventory.totals));
  if (inventory.tied > 0) {
    rows.back().push_back(
        {"not counting the data of " + quantity_text(inventory.tied, "tied tensor")});
  }
  if (inventory.unreadable > 0) {
    rows.push_back(
        {{quantity_text(inventory.unreadable, "tensor") + " cannot be read", Style::bad}});
  }
  return table_text(rows);
}

}  // namespace

std::string inventory_text(const Inventory& inventory, const TextOptions& options) {
  const Tree& tree = inventory.tree();
  const std::string class_name = printable(inventory.checkpoint.class_name());
  std::string out =
      fmt::format("{} ({}{}{})\n\n",
                  paint(Style::strong, Internal::subtree(inventory.checkpoint).description()),
                  tree.format, class_name.empty() ? "" : ", ", class_name);
  const bool is_empty_dict = inventory.branches.empty() && inventory.items.size() == 1 &&
                             inventory.items[0].value->is<detail::Dict>();
  if (!inventory.items.empty() && !is_empty_dict)
    out += table_text(TreeRows(inventory, options).rows()) + "\n";
  out += settings_text("metadata", inventory.checkpoint.metadata(), options.all_values);
  out += settings_text("config", inventory.config, options.all_values);
  if (!inventory.files.empty())
    out += fmt::format("{}  {}\n\n", paint(Style::strong, "files"),
                       list_text(inventory.files, inventory.files.size()));
  return out + callables_text(tree) + totals_text(inventory);
}

}  // namespace statedict::cli
