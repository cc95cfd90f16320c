// Many short names, one after another in large blocks.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "base/long_list.hpp"

namespace statedict::detail {

class TextBuffer {
 public:
  /// A copy of `text` that lasts as long as the buffer. Throws `ErrorKind::limit`.
  std::string_view keep(std::string_view text) {
    if (text.size() > left_) {
      left_ = std::max(text.size(), next_block_size(size_));
      next_ = reinterpret_cast<char*>(blocks_.emplace_back(allocate(left_)).get());
    }
    left_ -= text.size();
    size_ += text.size();
    char* const copy = std::exchange(next_, next_ + text.size());
    return {copy, text.copy(copy, text.size())};
  }

 private:
  std::vector<Memory> blocks_;
  char* next_ = nullptr;
  std::size_t left_ = 0;
  std::size_t size_ = 0;
};

}  // namespace statedict::detail
