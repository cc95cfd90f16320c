#include "llama/vocabulary_keys.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/metadata.hpp"
#include "formats/gguf/types.hpp"
#include "formats/gguf/typing.hpp"
#include "io/bytes.hpp"

namespace statedict::detail {
namespace {

using TokenKind = Vocabulary::Kind;

// In the order of `Vocabulary::Kind`.
constexpr auto kTokenizerModels = std::to_array<std::string_view>({"gpt2", "llama", "t5", "bert"});
constexpr auto kRoleKeys = std::to_array<std::pair<const char*, const char*>>({{"bos", "bos"},
                                                                               {"eos", "eos"},
                                                                               {"unk", "unknown"},
                                                                               {"sep", "seperator"},
                                                                               {"pad", "padding"},
                                                                               {"mask", "mask"}});
constexpr auto kFurtherEnds = std::to_array<const char*>({"eot", "eom"});
constexpr std::string_view kTemplateKey = "tokenizer.chat_template";
// GGUF's numbers for the elements of lists.
constexpr std::uint32_t kBytes = 0;
constexpr std::uint32_t kIntegers = 5;
constexpr std::uint32_t kFloats = 6;

std::string ggml_key(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }
std::string id_key(std::string_view role) { return ggml_key(role) + "_token_id"; }

TypedItem list_item(std::string key, std::uint32_t type, std::uint64_t count) {
  TypedItem item{std::move(key), gguf::kArray, {}};
  append_little_endian(item.bytes, type, count);
  return item;
}

TypedItem texts_item(std::string key, const std::vector<std::string>& texts) {
  TypedItem item = list_item(std::move(key), gguf::kString, texts.size());
  for (const std::string& text : texts) gguf::append_string(item.bytes, text);
  return item;
}

template <class Numbers>
TypedItem numbers_item(std::string key, std::uint32_t type, const Numbers& numbers) {
  TypedItem item = list_item(std::move(key), type, numbers.size());
  item.bytes += as_text(std::as_bytes(std::span(numbers)));
  return item;
}

// The elements, which the file's reader has checked. Numbers may be of any type of that size.
std::string_view list_at(std::span<const TypedItem> keys, const std::string& key,
                         std::size_t element_bytes) {
  const TypedItem* const item = gguf::find(keys, key);
  if (item == nullptr) return {};
  const std::uint32_t type =
      item->type == gguf::kArray ? little_endian<std::uint32_t>(item->bytes) : gguf::kArray;
  const std::optional<DType> dtype = gguf::number_type(type);
  if (dtype ? element_size(*dtype) != element_bytes : type != gguf::kString || element_bytes != 0)
    fail(ErrorKind::corrupt, "its {} is of another type than llama.cpp takes", key);
  return std::string_view(item->bytes).substr(sizeof(std::uint32_t) + sizeof(std::uint64_t));
}

std::vector<std::string> texts_at(std::span<const TypedItem> keys, const std::string& key) {
  std::vector<std::string> texts;
  for (std::string_view rest = list_at(keys, key, 0); !rest.empty();) {
    const auto length = little_endian<std::uint64_t>(rest);
    texts.emplace_back(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
  return texts;
}

template <class T>
std::vector<T> one_for_each_token(std::span<const TypedItem> keys, const std::string& key,
                                  std::size_t count, T fallback) {
  std::vector<T> numbers(count, fallback);
  const std::string_view bytes = list_at(keys, key, sizeof(T));
  if (bytes.empty()) return numbers;
  if (bytes.size() != count * sizeof(T))
    fail(ErrorKind::corrupt, "its {} has not one number for each token", key);
  std::memcpy(numbers.data(), bytes.data(), bytes.size());
  return numbers;
}

// GGUF marks the piece that starts a word, and WordPiece each other one.
std::vector<std::string> marked_at_starts(const Vocabulary& vocabulary) {
  std::vector<std::string> tokens = vocabulary.tokens;
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    if (vocabulary.types[id] != Vocabulary::Type::normal) continue;
    tokens[id].starts_with("##") ? tokens[id].erase(0, 2) : tokens[id].insert(0, kSpaceMark);
  }
  return tokens;
}

void mark_continuations(Vocabulary& vocabulary) {
  for (std::size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    std::string& token = vocabulary.tokens[id];
    const bool is_bracketed = token.size() > 2 && token.starts_with('[') && token.ends_with(']');
    if (token.starts_with(kSpaceMark)) {
      token.erase(0, kSpaceMark.size());
    } else if (!vocabulary.is_special(id) && !is_bracketed) {
      token.insert(0, "##");
    }
  }
}

std::vector<std::int64_t> further_ends(const Vocabulary& vocabulary) {
  std::vector<std::int64_t> ends = vocabulary.ends;
  if (vocabulary.ids.contains("eos")) std::erase(ends, vocabulary.ids.at("eos"));
  const auto known = std::ranges::stable_partition(
      ends, [&](std::int64_t id) { return !always_ends_a_reply(vocabulary.tokens[id]); });
  if (ends.size() - known.size() > kFurtherEnds.size()) {
    fail(ErrorKind::unsupported,
         "llama.cpp has room for three end tokens, and would run past '{}'; shorten eos_token_id "
         "in generation_config.json",
         printable(vocabulary.tokens[ends[kFurtherEnds.size()]]));
  }
  ends.resize(std::min(ends.size(), kFurtherEnds.size()));
  return ends;
}

void read_switches(std::span<const TypedItem> keys, Vocabulary& to) {
  const auto flag = [&](std::string_view name, bool fallback) {
    const TypedItem* const item = gguf::find(keys, ggml_key(name));
    return item != nullptr ? item->bytes != std::string(1, '\0') : fallback;
  };
  const bool is_bert = to.kind == TokenKind::word_pieces;
  const bool has_scores = to.kind == TokenKind::sentence_pairs || to.kind == TokenKind::unigram;
  const bool is_spaced = text_at(keys, ggml_key("model")) == "llama";
  to.adds_bos =
      is_bert || flag("add_bos_token", is_spaced || splitter_table()[to.splitter].flag("adds_bos"));
  to.adds_eos = is_bert || flag("add_eos_token", to.kind == TokenKind::unigram);
  to.adds_space = has_scores && flag("add_space_prefix", is_spaced);
  to.trims_spaces = to.kind == TokenKind::unigram && flag("remove_extra_whitespaces", false);
  const std::string name = lower_case(text_at(keys, "general.name"));
  to.trims_after_special = is_spaced && (name.find("phi-3") != std::string::npos ||
                                         name.find("phi3") != std::string::npos);
  to.lowercases = is_bert && flag("normalizer.lowercase", true);
  to.strips_accents = is_bert && flag("normalizer.strip_accents", to.lowercases);
}

void read_ids(std::span<const TypedItem> keys, Vocabulary& to) {
  const auto id_at = [&](const char* role) {
    std::optional<std::int64_t> id = gguf::integer_at(keys, id_key(role));
    if (id && (*id < 0 || *id >= std::ssize(to.tokens))) id.reset();
    return id;
  };
  for (const auto& [role, key] : kRoleKeys) {
    if (const std::optional<std::int64_t> id = id_at(key)) to.ids[role] = *id;
  }
  if (to.kind == TokenKind::word_pieces) {
    constexpr std::int64_t kUsualStart = 101;
    if (const std::int64_t id = id_at("cls").value_or(kUsualStart); id < std::ssize(to.tokens))
      to.ids.emplace("bos", id);
    if (to.ids.contains("sep")) to.ids["eos"] = to.ids["sep"];
  }
  if (to.ids.contains("eos")) to.ends = {to.ids["eos"]};
  for (const char* role : {"eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    const std::optional<std::int64_t> id = id_at(role);
    if (id && std::ranges::count(to.ends, *id) == 0) to.ends.push_back(*id);
  }
}

}  // namespace

std::string text_at(std::span<const TypedItem> keys, std::string_view key) {
  const TypedItem* const item = gguf::find(keys, key);
  if (item == nullptr) return {};
  if (item->type != gguf::kString) fail(ErrorKind::corrupt, "its {} is no text", printable(key));
  return item->bytes.substr(sizeof(std::uint64_t));
}

TypedItem text_item(std::string key, std::string_view text) {
  TypedItem item{std::move(key), gguf::kString, {}};
  gguf::append_string(item.bytes, text);
  return item;
}

bool always_ends_a_reply(std::string_view token) {
  return token.starts_with('<') &&
         is_among_words(token,
                        "<|eot_id|> <|eom_id|> <|im_end|> <|end|> <end_of_turn> "
                        "<|endoftext|> <|end_of_text|> <|return|> <|call|> <turn|> "
                        "<|fim_pad|> <|repo_name|> <|file_sep|>");
}

std::vector<TypedItem> keys_of(const Vocabulary& vocabulary, const Family& family) {
  const TokenKind kind = vocabulary.kind;
  const bool has_own_model = kind == TokenKind::sentence_pairs && !vocabulary.merges.empty() &&
                             !vocabulary.adds_space && family["sentencepiece_model"].is_set();
  std::vector<TypedItem> keys;
  const auto add = [&](std::string key, auto value, const char* type) {
    keys.push_back(gguf::typed_item(std::move(key), Value{value}, {type}));
  };
  keys.push_back(text_item(ggml_key("model"), has_own_model
                                                  ? family["sentencepiece_model"].as_text()
                                                  : kTokenizerModels[static_cast<int>(kind)]));
  keys.push_back(
      text_item(ggml_key("pre"), vocabulary.splitter.empty() ? "default" : vocabulary.splitter));
  keys.push_back(kind == TokenKind::word_pieces
                     ? texts_item(ggml_key("tokens"), marked_at_starts(vocabulary))
                     : texts_item(ggml_key("tokens"), vocabulary.tokens));
  keys.push_back(numbers_item(ggml_key("token_type"), kIntegers, vocabulary.types));
  if (kind == TokenKind::byte_pairs || has_own_model)
    keys.push_back(texts_item(ggml_key("merges"), vocabulary.merges));
  // llama.cpp goes by the model's name for this.
  if (vocabulary.trims_after_special) keys.push_back(text_item("general.name", "Phi-3"));
  if (!vocabulary.scores.empty()) {
    keys.push_back(numbers_item(ggml_key("scores"), kFloats, vocabulary.scores));
    add(ggml_key("add_space_prefix"), vocabulary.adds_space, "bool");
  }
  if (kind == TokenKind::unigram) {
    add(ggml_key("remove_extra_whitespaces"), vocabulary.trims_spaces, "bool");
    if (!vocabulary.character_map.empty())
      keys.push_back(
          numbers_item(ggml_key("precompiled_charsmap"), kBytes, vocabulary.character_map));
  } else if (kind == TokenKind::word_pieces) {
    add(ggml_key("normalizer.lowercase"), vocabulary.lowercases, "bool");
    add(ggml_key("normalizer.strip_accents"), vocabulary.strips_accents, "bool");
  }
  for (const auto& [role, key] : kRoleKeys) {
    if (vocabulary.ids.contains(role)) add(id_key(key), vocabulary.ids.at(role), "u32");
  }
  const std::vector<std::int64_t> ends = further_ends(vocabulary);
  for (std::size_t i = 0; i < ends.size(); ++i) add(id_key(kFurtherEnds[i]), ends[i], "u32");
  add(ggml_key("add_bos_token"), vocabulary.adds_bos, "bool");
  add(ggml_key("add_eos_token"), vocabulary.adds_eos, "bool");
  std::vector<std::string> names;
  for (const auto& [name, text] : vocabulary.templates) {
    if (name != "default") names.push_back(name);
    keys.push_back(
        text_item(std::string(kTemplateKey) + (name == "default" ? "" : '.' + name), text));
  }
  if (!names.empty()) keys.push_back(texts_item(std::string(kTemplateKey) + 's', names));
  return keys;
}

std::optional<Vocabulary> vocabulary_in(std::span<const TypedItem> keys) {
  Vocabulary read;
  read.tokens = texts_at(keys, ggml_key("tokens"));
  if (read.tokens.empty()) return std::nullopt;
  const std::string model = text_at(keys, ggml_key("model"));
  const auto* const kind = std::ranges::find(kTokenizerModels, model == "gemma4" ? "llama" : model);
  if (kind == kTokenizerModels.end())
    fail(ErrorKind::unsupported, "its tokenizer '{}' is not known", printable(model));
  read.kind = static_cast<TokenKind>(kind - kTokenizerModels.begin());
  const std::size_t count = read.tokens.size();
  read.types = one_for_each_token(keys, ggml_key("token_type"), count, Vocabulary::Type::normal);
  if (model != "llama") read.merges = texts_at(keys, ggml_key("merges"));
  read.character_map = list_at(keys, ggml_key("precompiled_charsmap"), 1);
  if (read.kind == TokenKind::byte_pairs) {
    read.splitter = text_at(keys, ggml_key("pre"));
    for (const Settings& row : splitter_table().elements()) {
      if (!read.splitter.empty() && is_among_words(read.splitter, row.text("also")))
        read.splitter = row.name();
    }
  } else if (read.kind == TokenKind::word_pieces) {
    mark_continuations(read);
  } else {
    read.scores = one_for_each_token(keys, ggml_key("scores"), count, 0.0F);
    if (std::ranges::any_of(read.scores, [](float score) { return std::isnan(score); }))
      fail(ErrorKind::corrupt, "a token's score is NaN");
    // Converters spell a run of spaces out, so that llama.cpp finds it in the raw text.
    for (std::size_t id = 0; id < count; ++id) {
      std::string& token = read.tokens[id];
      if (token.empty() || token.find_first_not_of(' ') != std::string::npos) continue;
      std::string marks;
      for (std::size_t i = 0; i < token.size(); ++i) marks += kSpaceMark;
      token = marks;
      read.types[id] = Vocabulary::Type::normal;
    }
  }
  read_switches(keys, read);
  read_ids(keys, read);
  for (const TypedItem& item : keys) {
    if (item.key == kTemplateKey) read.templates["default"] = text_at(keys, item.key);
    if (item.key.starts_with(std::string(kTemplateKey) + '.'))
      read.templates[item.key.substr(kTemplateKey.size() + 1)] = text_at({&item, 1}, item.key);
  }
  return read;
}

}  // namespace statedict::detail
