// Writes a vocabulary as the files that transformers loads.
#include <algorithm>
#include <unordered_map>

#include "formats/json_tree.hpp"
#include "hf/tokenizer/rules.hpp"
#include "tree/edit.hpp"

namespace statedict::detail {
namespace {

using MergePair = std::pair<std::string_view, std::string_view>;

// Every way to make a token of two others, from the highest score down.
std::vector<MergePair> merges_by_score(const Vocabulary& from) {
  constexpr std::size_t kLongestMerged = 256;
  std::unordered_map<std::string_view, std::size_t> known;
  std::vector<std::size_t> order;
  for (std::size_t id = 0; id < from.tokens.size(); ++id) {
    known.emplace(from.tokens[id], id);
    if (from.types[id] == Vocabulary::Type::normal && from.tokens[id].size() <= kLongestMerged)
      order.push_back(id);
  }
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t id) { return from.scores[id]; });
  std::vector<MergePair> merges;
  for (const std::size_t id : order) {
    const std::string_view token = from.tokens[id];
    for (std::size_t at = 1; at < token.size(); ++at) {
      if (known.contains(token.substr(0, at)) && known.contains(token.substr(at)))
        merges.emplace_back(token.substr(0, at), token.substr(at));
    }
  }
  return merges;
}

const Value* merge_list(const Vocabulary& from, Tree& tree) {
  std::vector<MergePair> pairs;
  for (const std::string_view merge : from.merges) {
    const std::size_t space = std::min(merge.find(' ', 1), merge.size());
    pairs.emplace_back(merge.substr(0, space), merge.substr(std::min(space + 1, merge.size())));
  }
  if (pairs.empty() && from.kind == Vocabulary::Kind::sentence_pairs) pairs = merges_by_score(from);
  Sequence list;
  for (const auto& [left, right] : pairs) {
    list.items.push_back(
        tree.add(Sequence{.items = {tree.add(std::string(left)), tree.add(std::string(right))}}));
  }
  return tree.add(std::move(list));
}

const Value* token_list(const Vocabulary& from, Tree& tree) {
  Dict by_text;
  Sequence scored;
  std::size_t count = from.tokens.size();
  while (count > 0 && from.is_padding(count - 1)) --count;
  for (std::size_t id = 0; id < count; ++id) {
    const Value* const text = tree.add(from.tokens[id]);
    if (from.kind == Vocabulary::Kind::unigram) {
      scored.items.push_back(
          tree.add(Sequence{.items = {text, tree.add(double{from.scores[id]})}}));
    } else {
      by_text.items.emplace_back(text, tree.add(static_cast<std::int64_t>(id)));
    }
  }
  return scored.items.empty() ? tree.add(std::move(by_text)) : tree.add(std::move(scored));
}

const Value* added_list(const Vocabulary& from, Tree& tree) {
  Sequence list;
  for (std::size_t id = 0; id < from.tokens.size(); ++id) {
    if (!from.is_special(id)) continue;
    Dict token;
    const auto add = [&](const char* key, auto value) {
      token.items.emplace_back(tree.add(std::string(key)), tree.add(std::move(value)));
    };
    add("id", static_cast<std::int64_t>(id));
    add("content", from.tokens[id]);
    for (const char* key : {"single_word", "lstrip", "normalized"}) add(key, false);
    add("rstrip",
        from.trims_after_special && !is_among_words(from.tokens[id], "<unk> <s> <|endoftext|>"));
    add("special", from.types[id] != Vocabulary::Type::added);
    list.items.push_back(tree.add(std::move(token)));
  }
  return tree.add(std::move(list));
}

// The vocabulary may have been edited since the rules were taken.
bool rules_fit(const Settings& file, const Vocabulary& vocabulary) {
  Vocabulary own;
  read_rules(file, own);
  const auto switches = [](const Vocabulary& one) {
    return std::tie(one.kind, one.splitter, one.adds_bos, one.adds_eos, one.adds_space,
                    one.lowercases, one.strips_accents, one.character_map);
  };
  const auto is_there = [&](const Settings& token) {
    const auto id = static_cast<std::size_t>(token.integer("id"));
    return id < vocabulary.tokens.size() && vocabulary.tokens[id] == token.text("content");
  };
  return switches(own) == switches(vocabulary) && std::ranges::includes(vocabulary.ids, own.ids) &&
         std::ranges::all_of(file["added_tokens"].elements(), is_there);
}

}  // namespace

std::string tokenizer_json(const Vocabulary& vocabulary, std::string_view rules) {
  Tree tree;
  if (!rules.empty() && !rules_fit(Settings(parse_json_tree(rules, tree)), vocabulary)) rules = {};
  const Value* file = parse_json_tree(rules.empty() ? usual_rules(vocabulary) : rules, tree);
  if (rules.empty()) file = with_key(*file, "added_tokens", added_list(vocabulary, tree), tree);
  const Value* const bare = find_item(file, "model");
  const Value* model = with_key(bare != nullptr ? *bare : *tree.add(Dict{}), "vocab",
                                token_list(vocabulary, tree), tree);
  if (vocabulary.kind == Vocabulary::Kind::byte_pairs ||
      vocabulary.kind == Vocabulary::Kind::sentence_pairs)
    model = with_key(*model, "merges", merge_list(vocabulary, tree), tree);
  return compact_json_of(*with_key(*file, "model", model, tree));
}

std::string tokenizer_config_json(const Vocabulary& vocabulary, const Settings& own) {
  Tree tree;
  // This class takes tokenizer.json as it is, in transformers 4 and 5.
  const Value* file =
      own.is_set() ? own.value()
                   : parse_json_tree(R"({"tokenizer_class": "PreTrainedTokenizerFast"})", tree);
  const bool is_bert = vocabulary.kind == Vocabulary::Kind::word_pieces;
  for (const auto& [role, id] : vocabulary.ids) {
    if (is_bert && role == "eos") continue;
    file = with_key(*file, (is_bert && role == "bos" ? "cls" : role) + "_token",
                    tree.add(vocabulary.tokens[id]), tree);
  }
  for (const auto& [key, value] :
       {std::pair("add_bos_token", vocabulary.adds_bos), {"add_eos_token", vocabulary.adds_eos}}) {
    if (own[key].is_set()) file = with_key(*file, key, tree.add(value), tree);
  }
  return json_text_of(*file);
}

}  // namespace statedict::detail
