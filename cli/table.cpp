#include "table.hpp"

#include <algorithm>

namespace statedict::cli {
namespace {

// A longer cell pushes the rest of its own row aside, rather than that of every row.
constexpr std::size_t kWidestColumn = 64;
constexpr std::size_t kGap = 2;

std::size_t width_of(const Cell& cell) {
  const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
  return static_cast<std::size_t>(std::ranges::count_if(cell.text, starts_character));
}

std::vector<std::size_t> column_widths(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::size_t width = width_of(row[i]);
      const bool runs_on = i + 1 == row.size() && !row[i].right_aligned;
      if (!runs_on && width <= kWidestColumn) widths[i] = std::max(widths[i], width);
    }
  }
  return widths;
}

}  // namespace

std::string table_text(const std::vector<Row>& rows) {
  const std::vector<std::size_t> widths = column_widths(rows);
  std::string out;
  for (const Row& row : rows) {
    std::size_t owed = 0;  // Spaces are written only once text follows them.
    for (std::size_t i = 0; i < row.size(); ++i) {
      const Cell& cell = row[i];
      if (cell.text.empty()) {
        owed += widths[i] == 0 ? 0 : widths[i] + kGap;
        continue;
      }
      const std::size_t slack = widths[i] - std::min(widths[i], width_of(cell));
      out.append(owed + (cell.right_aligned ? slack : 0), ' ').append(paint(cell.style, cell.text));
      owed = (cell.right_aligned ? 0 : slack) + kGap;
    }
    out += '\n';
  }
  return out;
}

}  // namespace statedict::cli
