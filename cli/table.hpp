// Lines up rows of text in columns.
#pragma once

#include <string>
#include <vector>

#include "terminal.hpp"

namespace statedict::cli {

struct Cell {
  std::string text = {};  ///< Already printable.
  Style style = Style::plain;
  bool right_aligned = false;
};

/// The last cell of a row runs on to the right, and widens no column unless it is right-aligned.
using Row = std::vector<Cell>;

/// A line for each row. A column that is empty in every row takes no room.
std::string table_text(const std::vector<Row>& rows);

}  // namespace statedict::cli
