// Reads a model's tokenizer from tokenizer.json, or from the files that came before that.
#include <algorithm>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "hf/tokenizer/rules.hpp"
#include "hf/tokenizer/sentencepiece.hpp"
#include "io/sources.hpp"
#include "tree/edit.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kSentencePieceFile = "tokenizer.model";
constexpr std::string_view kTemplateFolder = "additional_chat_templates/";
constexpr std::string_view kTemplateEnd = ".jinja";

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    lines.emplace_back(line.substr(0, line.size() - (line.ends_with('\r') ? 1 : 0)));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return lines;
}

class VocabularyReader {
 public:
  using Kind = Vocabulary::Kind;
  using Type = Vocabulary::Type;

  VocabularyReader(ModelReader& files, std::int64_t rows)
      : files_(files), settings_(files.json(kTokenizerConfigFile)), rows_(rows) {}

  Vocabulary run(const Settings& config, std::string* rules) {
    files_.has(kTokenizerFile) ? read_whole(rules) : read_older();
    for (const Settings& token : files_.json("added_tokens.json").elements()) {
      if (!has_token(token.as_integer())) put(token.as_integer(), token.name(), Type::added);
    }
    for (const Settings& token : settings_["added_tokens_decoder"].elements()) {
      const auto id = static_cast<std::int64_t>(parse_index(token.name()).value_or(rows_));
      if (!files_.has(kTokenizerFile) || !has_token(id)) put_added(id, token);
    }
    grow(rows_);
    read_special_ids(config);
    read_templates();
    // llama.cpp can trim only for Phi-3's tokens, and no text has the mask.
    read_.trims_after_special =
        read_.trims_after_special && std::ranges::count(read_.tokens, "<|endoftext|>") > 0;
    if (read_.ids.contains("mask")) std::erase(spaced_, read_.ids["mask"]);
    read_.has_own_spacing =
        read_.has_own_spacing || (!spaced_.empty() && !read_.trims_after_special);
    return std::move(read_);
  }

 private:
  [[nodiscard]] bool has_token(std::int64_t id) const {
    return id >= 0 && id < std::ssize(read_.tokens) && !read_.is_padding(id);
  }

  void grow(std::int64_t size) {
    while (std::ssize(read_.tokens) < size) {
      read_.tokens.push_back(fmt::format("[PAD{}]", read_.tokens.size()));
      read_.types.push_back(Type::unused);
    }
    constexpr float kNeverChosen = -10000;
    if (read_.kind == Kind::sentence_pairs || read_.kind == Kind::unigram)
      read_.scores.resize(read_.tokens.size(), kNeverChosen);
  }

  void put(std::int64_t id, std::string_view token, Type type) {
    if (id < 0 || id >= rows_) {
      // Gemma 3's text models keep the token that stands for an image, and have no row for it.
      if (token == "<image_soft_token>") return;
      fail(ErrorKind::mismatch,
           "the tokenizer gives '{}' the id {}, and the embedding has {} rows; resize the "
           "embedding, or take the tokenizer that the model was trained with",
           printable(token), id, rows_);
    }
    grow(id + 1);
    read_.tokens[id] = token;
    const bool is_byte = read_.kind == Kind::sentence_pairs && token.size() == 6 &&
                         token.starts_with("<0x") && token.ends_with('>');
    read_.types[id] = is_byte ? Type::byte : type;
  }

  // Runs of spaces are listed as added too, but only merges make them.
  void put_added(std::int64_t id, const Settings& token) {
    const std::string text = token.text("content");
    if (token.flag("lstrip") || token.flag("rstrip") || token.flag("single_word"))
      spaced_.push_back(id);
    if (text == "<|end|>" && token.flag("rstrip") && read_.kind == Kind::sentence_pairs)
      read_.trims_after_special = true;
    if (token.flag("special") || !text.starts_with(kSpaceMark) || !has_token(id))
      put(id, text, token.flag("special") ? Type::control : Type::added);
  }

  void read_tokens(const Settings& tokens) {
    std::int64_t next = 0;
    for (const Settings& token : tokens.elements()) {
      if (read_.kind != Kind::unigram) {
        put(token.as_integer(), token.name(), Type::normal);
        continue;
      }
      const std::vector<Settings> pair = token.elements();
      if (pair.size() != 2) fail(ErrorKind::corrupt, "token {} has no score", next);
      put(next, pair[0].as_text(), Type::normal);
      read_.scores.at(next++) = static_cast<float>(pair[1].as_number());
    }
  }

  void read_whole(std::string* rules) {
    Tree tree;
    const TextList merges{"merges", read_.merges};
    const Settings file = files_.json_in(tree, kTokenizerFile, &merges);
    const Settings model = file["model"];
    read_rules(file, read_);
    has_frame_ = has_frame(file);
    read_tokens(model["vocab"]);
    if (read_.kind == Kind::sentence_pairs) score_by_merges();
    for (const Settings& token : file["added_tokens"].elements())
      put_added(token.integer("id"), token);
    if (model["unk_id"].is_set()) read_.ids["unk"] = model.integer("unk_id");
    name_token("unk", model["unk_token"]);
    if (rules == nullptr) return;
    const Value* const bare = with_key(*without_keys(*model.value(), {"vocab", "merges"}, tree),
                                       "type", tree.add(model_type_of(file)), tree);
    *rules = compact_json_of(*with_key(*file.value(), "model", bare, tree));
  }

  // SentencePiece joins the neighbours whose union scores highest, so the first merge of a token
  // gives its score.
  void score_by_merges() {
    std::unordered_map<std::string_view, std::size_t> ids;
    for (std::size_t id = 0; id < read_.tokens.size(); ++id) ids.emplace(read_.tokens[id], id);
    std::ranges::fill(read_.scores, -static_cast<float>(read_.merges.size()));
    for (std::size_t rank = read_.merges.size(); rank-- > 0;) {
      std::string joined = read_.merges[rank];
      std::erase(joined, ' ');
      if (const auto found = ids.find(joined); found != ids.end())
        read_.scores[found->second] = -static_cast<float>(rank);
    }
  }

  void read_older() {
    const std::string kind = settings_.text("tokenizer_class", "GPT2Tokenizer");
    if (files_.has(kSentencePieceFile)) {
      const Vocabulary pieces = read_sentencepiece(files_.text(kSentencePieceFile));
      read_ = pieces;
      for (std::int64_t id = 0; id < std::ssize(pieces.tokens); ++id) {
        put(id, pieces.tokens[id], pieces.types[id]);
        if (pieces.types[id] == Type::unknown) read_.ids["unk"] = id;
      }
      read_.adds_bos = true;
    } else if (files_.has("vocab.txt") &&
               (!settings_["tokenizer_class"].is_set() || kind.starts_with("Bert"))) {
      read_.kind = Kind::word_pieces;
      for (const std::string& token : lines_of(files_.text("vocab.txt")))
        put(std::ssize(read_.tokens), token, Type::normal);
      read_.lowercases = settings_.flag("do_lower_case", true);
      read_.strips_accents = settings_.flag("strip_accents", read_.lowercases);
      read_.adds_bos = read_.adds_eos = true;
      for (const auto& [role, token] : {std::pair("bos", "[CLS]"),
                                        {"eos", "[SEP]"},
                                        {"unk", "[UNK]"},
                                        {"pad", "[PAD]"},
                                        {"mask", "[MASK]"}}) {
        const Value text{String(token)};
        name_token(role, Settings(&text));
      }
    } else if (files_.has("merges.txt") &&
               (kind.starts_with("GPT2") || kind.starts_with("Qwen2"))) {
      read_.splitter = kind.starts_with("GPT2") ? "gpt-2" : "qwen2";
      read_tokens(files_.json("vocab.json"));
      read_.merges = lines_of(files_.text("merges.txt"));
      std::erase_if(read_.merges, [](const std::string& line) {
        return line.empty() || line.starts_with("#version");
      });
    }
    if (read_.tokens.empty()) {
      fail(ErrorKind::not_found,
           "it has no tokenizer.json; save its tokenizer beside it, or name a folder that has both "
           "(--config-from)");
    }
  }

  void name_token(const std::string& role, const Settings& token) {
    if (!token.is_set()) return;
    const auto found = std::ranges::find(
        read_.tokens, token.value()->is<Dict>() ? token.text("content") : token.as_text());
    if (found != read_.tokens.end()) read_.ids.emplace(role, found - read_.tokens.begin());
  }

  // The token that frames a text comes first, then the tokenizer's settings, then the model's.
  void read_special_ids(const Settings& config) {
    for (const std::string role : {"bos", "eos", "unk", "sep", "pad", "mask"}) {
      for (const Settings& file : {settings_, files_.json("special_tokens_map.json")})
        name_token(role, file[role + "_token"]);
      const Value* const id = find_item(config.value(), role + "_token_id");
      if (id != nullptr && id->is<std::int64_t>() && has_token(*id->get<std::int64_t>()) &&
          !read_.ids.contains(role) && read_.is_special(*id->get<std::int64_t>()))
        read_.ids.emplace(role, *id->get<std::int64_t>());
    }
    if (const Value mask{String("<mask>")}; read_.kind == Kind::unigram)
      name_token("mask", Settings(&mask));
    if (!has_frame_) {
      read_.adds_bos = settings_.flag("add_bos_token", read_.adds_bos);
      read_.adds_eos = settings_.flag("add_eos_token", read_.adds_eos);
    }
    if (read_.ids.contains("eos")) read_.ends = {read_.ids["eos"]};
    const Settings generation = files_.json(kGenerationFile);
    const Settings ends =
        (generation["eos_token_id"].is_set() ? generation : config)["eos_token_id"];
    for (const Settings& end :
         !ends.is_set() || ends.value()->is<Sequence>() ? ends.elements() : std::vector{ends}) {
      if (has_token(end.as_integer()) && std::ranges::count(read_.ends, end.as_integer()) == 0)
        read_.ends.push_back(end.as_integer());
    }
    if (!read_.ends.empty()) read_.ids.emplace("eos", read_.ends[0]);
    if (read_.kind == Kind::word_pieces && read_.adds_eos) read_.ids["sep"] = read_.ids["eos"];
    for (const auto& [role, id] : read_.ids) {
      if (!has_token(id)) fail(ErrorKind::corrupt, "its {} token {} does not exist", role, id);
      if (!files_.has(kTokenizerFile) && !read_.is_special(id)) read_.types[id] = Type::control;
    }
    if (read_.kind == Kind::unigram && read_.ids.contains("unk"))
      read_.types[read_.ids["unk"]] = Type::unknown;
  }

  // Templates in files of their own replace those in the settings.
  void read_templates() {
    for (const std::string& name : files_.names()) {
      if (name == template_file("default")) read_.templates["default"] = files_.text(name);
      if (name.starts_with(kTemplateFolder) && name.ends_with(kTemplateEnd)) {
        read_.templates[name.substr(kTemplateFolder.size(),
                                    name.size() - kTemplateFolder.size() - kTemplateEnd.size())] =
            files_.text(name);
      }
    }
    for (const Settings& file : {settings_, files_.json("chat_template.json")}) {
      const Settings own = file["chat_template"];
      if (!own.is_set() || !read_.templates.empty()) continue;
      if (own.value()->is<String>()) {
        read_.templates["default"] = own.as_text();
        continue;
      }
      for (const Settings& one : own.elements())
        read_.templates[one.text("name")] = one.text("template");
    }
  }

  ModelReader& files_;
  Settings settings_;
  std::int64_t rows_;
  bool has_frame_ = false;
  std::vector<std::int64_t> spaced_;  // The added tokens that take spaces beside them.
  Vocabulary read_;
};

}  // namespace

bool ModelReader::has(std::string_view name) const { return std::ranges::count(names_, name) > 0; }

std::string ModelReader::text(std::string_view name) const {
  const SourcePtr file = open_(std::string(name));
  if (file->size() > Limits().header_bytes) fail_limit(name, "header_bytes", Limits().header_bytes);
  return read_string(*file, 0, file->size());
}

Settings ModelReader::json_in(Tree& tree, std::string_view name, const TextList* apart) const {
  try {
    return Settings(has(name) ? read_json_tree(*open_(std::string(name)), tree, apart) : nullptr);
  } catch (const Error& error) {
    rethrow_in(std::string(name), error);
  }
}

Settings ModelReader::json(std::string_view name) {
  const auto found = parsed_.find(name);
  return found != parsed_.end() ? found->second
                                : parsed_.emplace(name, json_in(tree_, name)).first->second;
}

std::string template_file(std::string_view name) {
  return name == "default" ? "chat_template.jinja"
                           : fmt::format("{}{}{}", kTemplateFolder, name, kTemplateEnd);
}

Vocabulary read_vocabulary(ModelReader& files, const Settings& config, std::int64_t rows,
                           std::string* rules) {
  return VocabularyReader(files, rows).run(config, rules);
}

}  // namespace statedict::detail
