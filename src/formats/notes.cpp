#include "formats/notes.hpp"

#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/numpy/read.hpp"
#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/safetensors/read.hpp"
#include "io/bytes.hpp"
#include "io/sources.hpp"
#include "tree/hidden.hpp"

namespace statedict::detail {
namespace {

// It looks only at the start, where even a pickle has named what makes its first tensor.
bool looks_like_checkpoint(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, 4096);
  const auto has = [&](std::string_view word) { return head.find(word) != std::string_view::npos; };
  if (is_zip(head)) return has("/data") || has(".npy") || has(".pkl");
  if (is_safetensors(head)) return little_endian<std::uint64_t>(head) < bytes.size();
  return is_npy(head) || is_pytorch_legacy(head) ||
         (is_pickle(head) && (has("torch") || has("numpy")));
}

// What follows the name of such bytes in a note, or nullopt if they turn out to have no tensor.
std::optional<std::string> contents_text(const std::string& bytes) {
  Tree inner;
  inner.limits.visits = inner.limits.names = 1'000'000;  // A note is not worth a long walk.
  OpenContext context{inner, false, bytes.size()};
  try {
    const Value& root =
        *read_source(memory_source(borrowed(bytes.data()), bytes.size(), {}), context);
    std::vector<std::string> keys;
    for (const Leaf& leaf : name_values(root, inner.limits, Leaves::tensors).leaves) {
      const std::string_view key = leaf.name.substr(0, leaf.name.find('.'));
      if (keys.empty() || keys.back() != key) keys.emplace_back(key);
    }
    if (keys.empty()) return std::nullopt;
    return " (with " + list_text(keys, 4) + ")";
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

void note_unlisted_tensors(const Names& names, Tree& tree) {
  using enum HiddenTensor::Kind;
  std::map<HiddenTensor::Kind, std::vector<std::string>> hidden;
  for (HiddenTensor& tensor : find_hidden(names, tree.limits)) {
    std::vector<std::string>& list = hidden[tensor.kind];
    if (tensor.name.empty()) tensor.name = "the root";
    if (list.empty() || list.back() != tensor.name) list.push_back(std::move(tensor.name));
  }
  const auto note = [&](const std::vector<std::string>& list, std::string_view text) {
    if (!list.empty()) tree.add_note(std::string(text) + list_text(list));
  };
  note(hidden[unlisted],
       "a module's state_dict() leaves these tensors out, so they are not listed or written; a "
       "path or an include pattern reaches each: ");
  note(hidden[attribute],
       "these attributes of tensors, which may be their scales, are not listed or written; a path "
       "or an include pattern reaches each: ");
  note(hidden[key],
       "tensors that are keys are not listed, and are written as text; Python's statedict.load "
       "gives them, in: ");

  std::vector<std::string> inner;
  std::int64_t tries_left = 8;  // A note lists no more.
  for (const Leaf& leaf : names.leaves) {
    const auto* bytes = leaf.value->get<Bytes>();
    if (bytes == nullptr || !looks_like_checkpoint(bytes->data)) continue;
    const auto contents = tries_left-- > 0 ? contents_text(bytes->data) : "";
    if (contents) inner.push_back(std::string(leaf.name) + *contents);
  }
  note(inner,
       "these bytes values hold checkpoints of their own, whose tensors are not listed; read the "
       "bytes and open them: ");

  std::vector<std::string> arrays;
  for (const Branch& branch : names.branches) {
    const auto* object = branch.value->get<Object>();
    if (object != nullptr && is_numpy_array(*object)) arrays.emplace_back(branch.name);
  }
  note(arrays,
       "these NumPy arrays are masked, or of a dtype that no tensor has, so they stay objects "
       "with their bytes inside: ");
}

void note_rest(const Source& file, std::uint64_t end, std::string_view what, Tree& tree) {
  constexpr std::uint64_t kLongestPadding = 64 << 10;
  const std::uint64_t rest = file.size() - end;
  if (rest <= kLongestPadding &&
      read_string(file, end, rest).find_first_not_of(std::string_view("\0\r\n", 3)) ==
          std::string::npos) {
    return;
  }
  tree.add_note(fmt::format(
      "its first {} is followed by {}, which are passed over; if they are a second checkpoint, "
      "open a copy without the first {} bytes",
      what, count_text(rest, "more byte"), end));
}

}  // namespace statedict::detail
