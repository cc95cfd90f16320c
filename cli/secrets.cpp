#include "secrets.hpp"

#include <algorithm>
#include <functional>

#include "io/local_store.hpp"

namespace statedict::cli {

std::string without_secrets(std::string message, std::vector<std::string_view> arguments) {
  for (std::string_view& word : arguments) {
    if (detail::url_scheme(word).empty()) word.remove_prefix(word.find('=') + 1);  // --name=URL
  }
  // One URL may be the start of another.
  std::ranges::sort(arguments, std::greater(), [](std::string_view word) { return word.size(); });
  for (const std::string_view word : arguments) {
    if (detail::url_scheme(word).empty()) continue;
    const std::string shown = detail::shown_path(word);
    for (std::size_t at = message.find(word); at != std::string::npos;
         at = message.find(word, at + shown.size()))
      message.replace(at, word.size(), shown);
  }
  return message;
}

}  // namespace statedict::cli
