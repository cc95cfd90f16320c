// A tokenizer, as far as an engine that is not Hugging Face's can follow it.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/source.hpp"
#include "formats/json_tree.hpp"
#include "hf/settings.hpp"

namespace statedict::detail {

inline constexpr std::string_view kTokenizerFile = "tokenizer.json";
inline constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr std::string_view kGenerationFile = "generation_config.json";
/// SentencePiece's stand-in for a space.
inline constexpr std::string_view kSpaceMark = "\xe2\x96\x81";

struct Vocabulary {
  enum class Kind { byte_pairs, sentence_pairs, unigram, word_pieces };
  /// Numbered as in SentencePiece and GGUF.
  enum class Type : std::int32_t { normal = 1, unknown, control, added, unused, byte };

  Kind kind = Kind::byte_pairs;
  std::string splitter;  ///< Of byte pairs: the name of its row in splitters.json.
  std::vector<std::string> tokens;
  std::vector<Type> types;
  std::vector<float> scores;        ///< Of the two kinds of SentencePiece.
  std::vector<std::string> merges;  ///< Each is two tokens with a space between them.
  /// By "bos", "eos", "unk", "sep", "pad" and "mask".
  std::map<std::string, std::int64_t> ids;
  std::vector<std::int64_t> ends;  ///< The tokens that end a reply.
  bool adds_bos = false;
  bool adds_eos = false;
  bool adds_space = false;
  bool trims_spaces = false;
  bool trims_after_special = false;  ///< Whether special tokens take the spaces after them.
  /// Whether the source treats the spaces beside some special tokens in another way than these say.
  bool has_own_spacing = false;
  bool lowercases = false;
  bool strips_accents = false;
  std::string character_map;                     ///< SentencePiece's compiled normalizer.
  std::map<std::string, std::string> templates;  ///< For chats, by name, such as "default".

  /// Whether it only fills a row of the embedding that no token has.
  [[nodiscard]] bool is_padding(std::size_t id) const {
    return !is_special(id) && tokens[id].size() > 5 && tokens[id].starts_with("[PAD") &&
           tokens[id].find_first_not_of("0123456789", 4) == tokens[id].size() - 1;
  }
  [[nodiscard]] bool is_special(std::size_t id) const {
    return types[id] == Type::unknown || types[id] == Type::control || types[id] == Type::added;
  }
};

/// A model's files, of which the small ones in JSON are parsed once.
class ModelReader {
 public:
  using Open = std::function<SourcePtr(const std::string& name)>;
  ModelReader(std::vector<std::string> names, Open open)
      : names_(std::move(names)), open_(std::move(open)) {}

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] std::string text(std::string_view name) const;
  /// Unset if there is no such file.
  Settings json(std::string_view name);
  /// The same, for a large one.
  Settings json_in(Tree& tree, std::string_view name, const TextList* apart = nullptr) const;

 private:
  std::vector<std::string> names_;
  Open open_;
  Tree tree_;
  std::map<std::string, Settings, std::less<>> parsed_;
};

/// Pads it to `rows` tokens. `rules` gets the tokenizer.json without its tokens and merges. Throws
/// `ErrorKind::unsupported` for a tokenizer that the result would not describe.
Vocabulary read_vocabulary(ModelReader& files, const Settings& config, std::int64_t rows,
                           std::string* rules = nullptr);

/// Its tokenizer.json. Without `rules`, it gets the usual ones of its kind.
std::string tokenizer_json(const Vocabulary& vocabulary, std::string_view rules = {});
/// The `tokenizer_config.json` that is `own`, with the vocabulary's special tokens.
std::string tokenizer_config_json(const Vocabulary& vocabulary, const Settings& own);
/// The file that holds the chat template of that name.
std::string template_file(std::string_view name);

/// The ways to split text before its bytes are paired, by llama.cpp's names for them.
Settings splitter_table();

}  // namespace statedict::detail
