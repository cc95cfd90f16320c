#include "formats/distributed/replicas.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/bytes.hpp"
#include "tensor/derived.hpp"
#include "transfer/transfer.hpp"
#include "tree/names.hpp"
#include "tree/references.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";

// Whether a run of letters in `text` is one of `words`, or its plural.
bool has_word(std::string_view text, std::initializer_list<std::string_view> words) {
  const std::string lower = lower_case(text);
  for (std::size_t at = lower.find_first_of(kLetters); at != std::string::npos;) {
    const std::size_t end = lower.find_first_not_of(kLetters, at);
    std::string_view word = std::string_view(lower).substr(at, end - at);
    if (word.ends_with('s')) word.remove_suffix(1);
    if (std::ranges::count(words, word) > 0) return true;
    at = lower.find_first_of(kLetters, end);
  }
  return false;
}

// Each rank has its own place in the job, its own data and its own random numbers.
bool is_ranks_own(std::string_view name) {
  return has_word(name,
                  {"rank",   "local",   "device", "pid",      "port",   "node",    "worker",
                   "shard",  "rng",     "random", "seed",     "data",   "dataset", "dataloader",
                   "loader", "sampler", "offset", "position", "cursor", "index"});
}

// A chunk of a distributed checkpoint is a file of its own, which has the checksum.
const LazyTensor& behind_chunk(const LazyTensor& tensor) {
  const DerivedStorage* const derived =
      tensor.pieces.size() == 1 ? tensor.pieces[0].storage->as_derived() : nullptr;
  const bool is_chunk = derived != nullptr && derived->derivation().open_input &&
                        tensor.is_one_run() && derived->size() == tensor.nbytes();
  return is_chunk ? *derived->inputs()[0] : tensor;
}

bool have_equal_checksums(const LazyTensor& a, const LazyTensor& b) {
  if (a.pieces.size() != 1 || b.pieces.size() != 1) return false;
  const Piece& x = a.pieces[0];
  const Piece& y = b.pieces[0];
  // A file that was saved without checksums has zeros for them.
  return x.storage->checksum().value_or(0) != 0 && x.storage->checksum() == y.storage->checksum() &&
         x.storage->size() == y.storage->size() && x.dtype == y.dtype && x.encoding == y.encoding &&
         x.offset == y.offset && x.strides == y.strides;
}

[[noreturn]] void fail_two_saves(std::string_view name, const Value& a, const Value& b,
                                 std::string_view otherwise = {}) {
  const bool is_plain = !a.is<TensorValue>() && !b.is<TensorValue>();
  fail(ErrorKind::corrupt,
       "the ranks differ in {}{}, so their files are from different saves; keep one save's files "
       "in the folder{}",
       printable(name), is_plain ? fmt::format(" ({} and {})", repr(a, 40), repr(b, 40)) : "",
       otherwise);
}

}  // namespace

bool counts_progress(std::string_view name) {
  const std::size_t dot = name.rfind('.', name.find_last_not_of(".0123456789"));
  return !is_ranks_own(name) &&
         has_word(name.substr(dot + 1), {"step", "epoch", "iter", "iteration", "update", "lr"});
}

bool Replicas::are_equal(const TensorPtr& a, const TensorPtr& b) {
  if (a->dtype != b->dtype || a->shape != b->shape) return false;
  if (a->failure || b->failure) return a->failure && b->failure;
  if (have_equal_checksums(behind_chunk(*a), behind_chunk(*b))) return true;
  context_.count_spooled(a->nbytes());
  struct Unequal {};
  Transfer transfer({.verify_checksums = context_.verify_checksums});
  transfer.stream_pair("a rank's tensor", a, b, [](const Chunk& one, const Chunk& other) {
    if (!std::ranges::equal(as_text(one.bytes), as_text(other.bytes))) throw Unequal();
  });
  try {
    transfer.run();
  } catch (const Unequal&) {
    return false;
  }
  return true;
}

bool Replicas::are_equal(const Value& a, const Value& b) {
  const auto* x = a.get<TensorValue>();
  const auto* y = b.get<TensorValue>();
  if (x == nullptr && y == nullptr) return hash_of(a) == hash_of(b);
  return x != nullptr && y != nullptr && are_equal(x->tensor, y->tensor);
}

std::size_t Replicas::hash_of(const Value& plain) {
  const auto [known, is_new] = hashes_.try_emplace(&plain);
  if (is_new)
    known->second = std::hash<std::string>()(repr(plain, context_.tree.limits.header_bytes));
  return known->second;
}

const Value* Replicas::merge(std::string_view name, std::span<const Value* const> values) {
  const Value* const first = *std::ranges::find_if(values, std::identity());
  const auto other = std::ranges::find_if(values, [&](const Value* one) {
    return one != nullptr && one != first && !are_equal(*first, *one);
  });
  if (other == values.end()) return first;
  if (counts_progress(name)) fail_two_saves(name, *first, **other);
  // An integer that we do not know may well count the run's progress too.
  const auto is_own_rank = [&](const Value* const& one) {
    const auto* number = one != nullptr ? one->get<std::int64_t>() : nullptr;
    return number != nullptr && *number == &one - values.data();
  };
  if (first->is<std::int64_t>() && context_.verify_checksums && !is_ranks_own(name) &&
      !std::ranges::all_of(values, is_own_rank)) {
    fail_two_saves(name, *first, **other,
                   ", or if each rank has its own, pass verify_checksums = false (--no-verify)");
  }
  Tree& tree = context_.tree;
  Sequence list;
  for (const Value* const one : values)
    list.items.push_back(one != nullptr ? tree.add(shallow_copy(*one)) : tree.add(None{}));
  return tree.add(std::move(list));
}

void Replicas::expect_one_save(std::span<const Value* const> roots) {
  std::map<std::string, const Value*> known;
  for (const Value* const root : roots) {
    const Names names = name_values(*root, context_.tree.limits, Leaves::all);
    for (const Leaf& leaf : names.leaves) {
      // A large tensor under such a name is a parameter's state, of which each rank has a part.
      const auto* node = leaf.value->get<TensorValue>();
      if ((node != nullptr && node->tensor->numel() != 1) || !counts_progress(leaf.name)) continue;
      const auto [first, is_new] = known.emplace(leaf.name, leaf.value);
      if (!is_new && !are_equal(*first->second, *leaf.value))
        fail_two_saves(leaf.name, *first->second, *leaf.value);
    }
  }
}

}  // namespace statedict::detail
