#include "hf/tokenizer/rules.hpp"

#include <algorithm>

#include "base/base64.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

using Kind = Vocabulary::Kind;

// A part of the file as a list, whether or not it is a "Sequence".
std::vector<Settings> rules_in(const Settings& part, std::string_view list) {
  if (!part.is_set()) return {};
  if (part.text("type") != "Sequence") return {part};
  std::vector<Settings> all;
  for (const Settings& inner : part[list].elements())
    std::ranges::copy(rules_in(inner, list), std::back_inserter(all));
  return all;
}

[[noreturn]] void fail_rule(std::string_view part, const Settings& rule) {
  fail(ErrorKind::unsupported, "llama.cpp has no {} like this tokenizer's: {}", part,
       rule.is_set() ? repr(*rule.value(), 400) : "none");
}

Kind kind_of(const Settings& file) {
  const Settings model = file["model"];
  const std::string type = model_type_of(file);
  const bool has_affix =
      model.text("continuing_subword_prefix") != (type == "WordPiece" ? "##" : "") ||
      !model.text("end_of_word_suffix").empty();
  if (!has_affix && !model["dropout"].is_true()) {
    if (type == "WordPiece") return Kind::word_pieces;
    if (type == "Unigram" && !model.flag("byte_fallback")) return Kind::unigram;
    if (type == "BPE") return model.flag("byte_fallback") ? Kind::sentence_pairs : Kind::byte_pairs;
  }
  fail(ErrorKind::unsupported,
       "llama.cpp has no tokenizer like this {} model, with its affixes, dropout or fallback",
       printable(type));
}

bool read_normalizer(const Settings& rule, Vocabulary& to) {
  const std::string type = rule.text("type");
  // llama.cpp takes text as it comes, and text mostly comes composed.
  if (to.kind == Kind::byte_pairs) return type == "NFC";
  if (to.kind == Kind::word_pieces) {
    to.lowercases = rule.flag("lowercase");
    to.strips_accents = rule.flag("strip_accents", to.lowercases);
    return type == "BertNormalizer" && rule.flag("clean_text") && rule.flag("handle_chinese_chars");
  }
  if (type == "Prepend") return to.adds_space = rule.text("prepend") == kSpaceMark;
  if (type == "Replace" && rule["pattern"].text("String") == " ")
    return rule.text("content") == kSpaceMark;
  if (to.kind != Kind::unigram) return false;
  if (type == "Precompiled") to.character_map = from_base64(rule.text("precompiled_charsmap"));
  const bool trims = type == "Replace" && rule["pattern"].text("Regex") == " {2,}";
  to.trims_spaces = to.trims_spaces || trims;
  return type == "Precompiled" || type == "Strip" || trims;
}

bool read_pre_tokenizer(const Settings& rule, Vocabulary& to) {
  const std::string type = rule.text("type");
  if (to.kind == Kind::word_pieces) return type == "BertPreTokenizer";
  if (type == "Metaspace") {
    to.has_own_spacing = rule.text("prepend_scheme") == "first";
    to.adds_space = to.adds_space ||
                    (rule.text("prepend_scheme") != "never" && rule.flag("add_prefix_space", true));
    return rule.text("replacement") == kSpaceMark;
  }
  if (type == "WhitespaceSplit") return to.trims_spaces = to.kind == Kind::unigram;
  // Gemma splits at spaces, of which its normalizer has left none.
  return type == "Split" && rule["pattern"].text("String") == " ";
}

// Empty for a rule that splitters.json has no word for.
std::string split_of(const Settings& rule) {
  const std::string type = rule.text("type");
  if (type == "Digits") return rule.flag("individual_digits") ? "digits" : "";
  if (type == "ByteLevel") return rule.flag("add_prefix_space") ? "" : "words";
  const bool keeps_matches =
      rule.text("behavior") == (rule.flag("invert") ? "Removed" : "Isolated");
  return type == "Split" && keeps_matches ? rule["pattern"].text("Regex") : "";
}

std::string splitter_of(const Settings& file) {
  std::vector<Settings> rules = rules_in(file["pre_tokenizer"], "pretokenizers");
  if (!rules.empty() && rules.back().text("type") == "ByteLevel") {
    if (!rules.back().flag("use_regex", true) && !rules.back().flag("add_prefix_space"))
      rules.pop_back();
    std::vector<std::string> splits;
    std::ranges::transform(rules, std::back_inserter(splits), split_of);
    for (const Settings& row : splitter_table().elements()) {
      if (row.texts("splits") == splits &&
          row.flag("ignore_merges") == file["model"].flag("ignore_merges"))
        return std::string(row.name());
    }
  }
  fail_rule("pre-tokenizer", file["pre_tokenizer"]);
}

bool read_post_processor(const Settings& rule, Vocabulary& to) {
  const std::string type = rule.text("type");
  const auto add = [&](bool is_first, std::int64_t id) {
    to.ids[is_first ? "bos" : "eos"] = id;
    return !std::exchange(is_first ? to.adds_bos : to.adds_eos, true);
  };
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    const std::vector<Settings> first = rule["cls"].elements();
    const std::vector<Settings> last = rule["sep"].elements();
    return first.size() == 2 && last.size() == 2 && add(true, first[1].as_integer()) &&
           add(false, last[1].as_integer());
  }
  if (type != "TemplateProcessing") return type == "ByteLevel";
  bool is_first = true;
  for (const Settings& piece : rule["single"].elements()) {
    if (piece["Sequence"].is_set()) {
      is_first = false;
      continue;
    }
    const Dims ids = rule["special_tokens"][piece["SpecialToken"].text("id")].integers("ids");
    if (ids.size() != 1 || !add(is_first, ids[0])) return false;
  }
  return true;
}

std::string json_string(std::string_view text) {
  std::string out;
  append_json_string(out, text);
  return out;
}

std::string byte_level(bool splits) {
  return fmt::format(
      R"({{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": {}}})",
      splits);
}

std::string usual_splits(const Settings& row) {
  std::string all;
  for (const std::string& split : row.texts("splits")) {
    if (split == "words") return all + byte_level(true);
    all += split == "digits" ? R"({"type": "Digits", "individual_digits": true},)"
                             : fmt::format(R"({{"type": "Split", "pattern": {{"Regex": {}}},
                                 "behavior": "Isolated", "invert": false}},)",
                                           json_string(split));
  }
  return all + byte_level(false);
}

std::string usual_frame(const Vocabulary& from) {
  std::string tokens;
  const auto piece = [&](bool is_added, const char* role) -> std::string {
    if (!is_added || !from.ids.contains(role)) return "";
    tokens += fmt::format(R"({0}"{1}": {{"id": "{1}", "ids": [{2}], "tokens": [{3}]}})",
                          tokens.empty() ? "" : ",", role, from.ids.at(role),
                          json_string(from.tokens[from.ids.at(role)]));
    return fmt::format(R"({{"SpecialToken": {{"id": "{}", "type_id": 0}}}})", role);
  };
  const std::string bos = piece(from.adds_bos, "bos");
  const std::string eos = piece(from.adds_eos, "eos");
  const bool is_bert = from.kind == Kind::word_pieces;
  const auto framed = [&](const std::string& first, char text) {
    return fmt::format(R"({}{}{{"Sequence": {{"id": "{}", "type_id": {}}}}}{}{})", first,
                       first.empty() ? "" : ",", text, int{is_bert && text == 'B'},
                       eos.empty() ? "" : ",", eos);
  };
  const std::string between = is_bert ? "" : eos.empty() ? bos : eos;
  return fmt::format(
      R"({{"type": "TemplateProcessing", "single": [{0}], "pair": [{0}, {1}], "special_tokens": {{{2}}}}})",
      framed(bos, 'A'), framed(between, 'B'), tokens);
}

struct UsualParts {
  std::string normalizers;
  std::string pre_tokenizers;
  std::string decoders;
  std::string model;
};

UsualParts usual_parts(const Vocabulary& from) {
  const bool has_unknown = from.ids.contains("unk");
  const std::string unknown = has_unknown ? json_string(from.tokens[from.ids.at("unk")]) : "null";
  const std::string mark = json_string(kSpaceMark);
  const auto replace = [](std::string_view how, std::string_view old, std::string_view with) {
    return fmt::format(R"({{"type": "Replace", "pattern": {{"{}": {}}}, "content": {}}})", how, old,
                       with);
  };
  if (from.kind == Kind::byte_pairs) {
    const Settings row = splitter_table()[from.splitter];
    if (!row.is_set())
      fail(ErrorKind::unsupported, "its pre-tokenizer '{}' is not known", printable(from.splitter));
    return {row.flag("composes") ? R"({"type": "NFC"})" : "", usual_splits(row), byte_level(true),
            fmt::format(R"("type": "BPE", "ignore_merges": {})", row.flag("ignore_merges"))};
  }
  if (from.kind == Kind::word_pieces) {
    return {fmt::format(R"({{"type": "BertNormalizer", "clean_text": true, "lowercase": {},
                "handle_chinese_chars": true, "strip_accents": {}}})",
                        from.lowercases, from.strips_accents),
            R"({"type": "BertPreTokenizer"})",
            R"({"type": "WordPiece", "prefix": "##", "cleanup": true})",
            R"("type": "WordPiece", "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100, "unk_token": )" +
                unknown};
  }
  if (from.kind == Kind::sentence_pairs) {
    return {(from.adds_space ? R"({"type": "Prepend", "prepend": )" + mark + "}," : "") +
                replace("String", R"(" ")", mark),
            "",
            replace("String", mark, R"(" ")") + R"(, {"type": "ByteFallback"}, {"type": "Fuse"})" +
                (from.adds_space ? R"(, {"type": "Strip", "content": " ", "start": 1, "stop": 0})"
                                 : ""),
            R"("type": "BPE", "byte_fallback": true, "fuse_unk": true, "unk_token": )" + unknown};
  }
  const std::string spaces =
      fmt::format(R"({{"type": "Metaspace", "replacement": {}, "prepend_scheme": "{}"}})", mark,
                  from.adds_space ? "always" : "never");
  return {from.character_map.empty()
              ? ""
              : fmt::format(R"({{"type": "Precompiled", "precompiled_charsmap": "{}"}})",
                            to_base64(from.character_map)),
          (from.trims_spaces ? R"({"type": "WhitespaceSplit"},)" : "") + spaces, spaces,
          fmt::format(R"("type": "Unigram", "unk_id": {})", has_unknown ? from.ids.at("unk") : 0)};
}

}  // namespace

Settings splitter_table() {
  static constexpr unsigned char kJson[] = {
#include "splitters.inc"
  };
  static Tree tree;
  static const Settings table(
      parse_json_tree({reinterpret_cast<const char*>(kJson), sizeof kJson}, tree));
  return table;
}

bool has_frame(const Settings& file) {
  return std::ranges::any_of(rules_in(file["post_processor"], "processors"),
                             [](const Settings& rule) { return rule.text("type") != "ByteLevel"; });
}

std::string model_type_of(const Settings& file) {
  const Settings model = file["model"];
  return model.text("type", model["merges"].is_set()   ? "BPE"
                            : model["unk_id"].is_set() ? "Unigram"
                                                       : "WordPiece");
}

void read_rules(const Settings& file, Vocabulary& vocabulary) {
  const auto read = [&](std::string_view words, std::string_view part, std::string_view list,
                        bool (*one)(const Settings&, Vocabulary&)) {
    const std::vector<Settings> rules = rules_in(file[part], list);
    if (rules.empty() && vocabulary.kind == Kind::word_pieces) fail_rule(words, file[part]);
    for (const Settings& rule : rules) {
      if (!one(rule, vocabulary)) fail_rule(words, rule);
    }
  };
  vocabulary.kind = kind_of(file);
  read("normalizer", "normalizer", "normalizers", read_normalizer);
  if (vocabulary.kind == Kind::byte_pairs) {
    vocabulary.splitter = splitter_of(file);
  } else {
    read("pre-tokenizer", "pre_tokenizer", "pretokenizers", read_pre_tokenizer);
  }
  read("post-processor", "post_processor", "processors", read_post_processor);
}

std::string usual_rules(const Vocabulary& vocabulary) {
  const UsualParts parts = usual_parts(vocabulary);
  const auto sequence = [](std::string_view list, const std::string& rules) {
    return rules.empty() ? "null"
                         : fmt::format(R"({{"type": "Sequence", "{}": [{}]}})", list, rules);
  };
  return fmt::format(
      R"({{"version": "1.0", "normalizer": {}, "pre_tokenizer": {}, "post_processor": {},
          "decoder": {}, "model": {{{}}}}})",
      sequence("normalizers", parts.normalizers), sequence("pretokenizers", parts.pre_tokenizers),
      usual_frame(vocabulary), sequence("decoders", parts.decoders), parts.model);
}

}  // namespace statedict::detail
