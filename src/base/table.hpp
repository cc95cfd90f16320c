// Rows of one type, side by side in large blocks. They cost few page faults and no allocation of
// their own, and are walked in order.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/long_list.hpp"

namespace statedict::detail {

/// A row never moves, and lasts as long as its table. One thread at a time adds rows.
template <class Row>
class Table {
 public:
  Table() = default;
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  ~Table() { clear(); }

  /// Throws `ErrorKind::limit`.
  template <class... Arguments>
  Row& add(Arguments&&... arguments) {
    if (blocks_.empty() || blocks_.back().is_full()) grow();
    Block& block = blocks_.back();
    Row* const row = new (block.first() + block.rows) Row{std::forward<Arguments>(arguments)...};
    ++block.rows;
    ++size_;
    return *row;
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  template <class Visit>
  void for_each(const Visit& visit) {
    for (Block& block : blocks_) std::ranges::for_each(std::span(block.first(), block.rows), visit);
  }

  void clear() {
    for (Block& block : blocks_) std::destroy_n(block.first(), block.rows);
    blocks_.clear();
    size_ = 0;
  }

 private:
  struct Block {
    Memory memory;
    std::size_t rows = 0;

    [[nodiscard]] Row* first() const { return reinterpret_cast<Row*>(memory.get()); }
    [[nodiscard]] bool is_full() const {
      return (rows + 1) * sizeof(Row) > memory.get_deleter().bytes;
    }
  };

  void grow() {
    if (blocks_.empty()) blocks_.reserve(4);
    blocks_.push_back({allocate(next_block_size(size_ * sizeof(Row)))});
  }

  std::vector<Block> blocks_;
  std::size_t size_ = 0;
};

/// Adds a row to a table, which it makes if need be. The result keeps the whole table alive, so no
/// row may own another of its table.
template <class Row, class... Arguments>
std::shared_ptr<Row> add_shared_row(std::shared_ptr<Table<Row>>& table, Arguments&&... arguments) {
  if (!table) table = std::make_shared<Table<Row>>();
  return {table, &table->add(std::forward<Arguments>(arguments)...)};
}

}  // namespace statedict::detail
