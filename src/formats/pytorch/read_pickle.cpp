#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/notes.hpp"
#include "formats/pytorch/lowering.hpp"
#include "formats/pytorch/read.hpp"
#include "pickle/opcodes.hpp"

namespace statedict::detail {
namespace {

// "cMODULE\nNAME\n", and then what memoizes it or starts its arguments.
bool starts_with_global(std::string_view head) {
  constexpr std::string_view kWord =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
  if (!head.starts_with('c')) return false;
  for (int line = 0; line < 2; ++line) {
    const std::size_t end = head.find_first_not_of(kWord);
    if (end == 0 || end == std::string_view::npos || head[end] != '\n') return false;
    head.remove_prefix(end + 1);
  }
  return head.starts_with("p0") || head.starts_with("p1") || head.find_first_of("q()") == 0;
}

}  // namespace

// Below protocol 2 a pickle has no magic number, and starts with a container or a call.
bool is_pickle(std::string_view head) {
  if (head.size() > 2 && head[0] == static_cast<char>(Opcode::proto)) {
    return head[1] >= 2 && head[1] <= kHighestPickleProtocol;
  }
  constexpr auto kStarts = std::to_array<std::string_view>({"(dp", "(lp", "}q", "]q"});
  head.remove_prefix(std::min(head.size(), head.starts_with("((") ? std::size_t{1} : 0));
  return std::ranges::any_of(kStarts, [&](auto start) { return head.starts_with(start); }) ||
         starts_with_global(head.substr(head.starts_with('(') ? 1 : 0));
}

const Value* read_bare_pickle(const SourcePtr& source, std::uint64_t offset, Tree& tree) {
  Lowering lowering(source, offset, tree);
  if (lowering.end() != source->size()) {
    // One changed byte can end a pickle early, in the middle of its values.
    if (!lowering.ended_cleanly()) fail_pickle("it ends early, and more bytes follow");
    note_rest(*source, lowering.end(), "pickle", tree);
  }
  const auto find_nothing = [](const StorageId& id) -> StoragePtr {
    fail(ErrorKind::corrupt,
         "its storage {} is missing: this is only the pickle from within a PyTorch file; open the "
         "whole file, or the folder that it was unpacked to",
         printable(id.key));
  };
  return lowering.run(find_nothing, false);
}

const Value* read_pickle(const Candidate& file, OpenContext& context) {
  return read_bare_pickle(file.source, 0, context.tree);
}

}  // namespace statedict::detail
