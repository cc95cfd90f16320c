// Shell completions and the man page, made from what the parser knows.
#pragma once

#include <string>
#include <vector>

namespace statedict::cli {

struct OptionHelp {
  std::vector<std::string> flags;  ///< Such as "-o" and "--output". A positional has none.
  std::string operands;            ///< Such as "RE TO", or a positional's name.
  std::string text;
  int count = 0;  ///< Of the words that it takes.
  bool is_hidden = false;
};

struct CommandHelp {
  std::string name;
  std::string summary;
  std::string footer;
  std::vector<OptionHelp> options = {};
  std::vector<CommandHelp> commands = {};
};

/// `kind` is "bash", "zsh", "fish" or "man".
std::string generated(const std::string& kind, const CommandHelp& program,
                      const std::string& version);

}  // namespace statedict::cli
