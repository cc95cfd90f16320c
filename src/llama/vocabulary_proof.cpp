// Says where two vocabularies would give other tokens. Converters differ in much that does not
// matter: the text of padding, which special tokens are printed, and the size of scores.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "llama/vocabulary_keys.hpp"

namespace statedict::detail {
namespace {

class VocabularyProof {
 public:
  using Kind = Vocabulary::Kind;

  VocabularyProof(const Vocabulary& file, const Vocabulary& source)
      : file_(file), source_(source) {}

  std::vector<Disagreement> run() {
    constexpr const char* kKinds[] = {"byte-level BPE", "SentencePiece's BPE", "unigram",
                                      "WordPiece"};
    compare("the tokenizer",
            [&](const Vocabulary& one) { return kKinds[static_cast<int>(one.kind)]; });
    compare("the number of tokens", [](const Vocabulary& one) { return one.tokens.size(); });
    if (!found_.empty()) return found_;
    compare("the pre-tokenizer", &Vocabulary::splitter);
    compare("add_bos_token", &Vocabulary::adds_bos);
    compare("add_eos_token", &Vocabulary::adds_eos);
    compare("add_prefix_space", &Vocabulary::adds_space);
    compare("the trimming of spaces", &Vocabulary::trims_spaces);
    compare("rstrip of special tokens, which a general.name with Phi-3 turns on,",
            &Vocabulary::trims_after_special);
    compare("do_lower_case", &Vocabulary::lowercases);
    compare("strip_accents", &Vocabulary::strips_accents);
    if (source_.kind == Kind::unigram)
      compare_texts("the normalizer", file_.character_map, source_.character_map);
    compare_tokens();
    source_.kind == Kind::byte_pairs || !file_.merges.empty() ? compare_merges() : compare_scores();
    compare_ids();
    std::map<std::string, std::pair<std::string, std::string>> templates;
    for (const auto& [name, text] : file_.templates) templates[name].first = text;
    for (const auto& [name, text] : source_.templates) templates[name].second = text;
    for (const auto& [name, texts] : templates)
      compare_texts(name == "default" ? "chat_template" : "chat_template " + name, texts.first,
                    texts.second);
    return found_;
  }

 private:
  static std::string quoted(std::string_view text) { return '\'' + printable(text, 60) + '\''; }

  template <class Get>
  void compare(const std::string& name, const Get& get) {
    const std::string theirs = printable(fmt::format("{}", std::invoke(get, file_)));
    const std::string ours = printable(fmt::format("{}", std::invoke(get, source_)));
    if (theirs != ours) found_.push_back({name, theirs, ours});
  }

  void compare_texts(const std::string& name, std::string_view theirs, std::string_view ours) {
    if (theirs == ours) return;
    const std::size_t at = std::ranges::mismatch(theirs, ours).in1 - theirs.begin();
    const auto shown = [&](std::string_view text) {
      return text.empty() ? "not set" : quoted(text.substr(at));
    };
    found_.push_back({at == 0 ? name : fmt::format("{}, from byte {} on,", name, at), shown(theirs),
                      shown(ours)});
  }

  // Reports the first index at which the two differ, and how many more do.
  template <class Differs, class Describe>
  void compare_each(std::string_view noun, std::size_t count, const Differs& differs,
                    const Describe& describe) {
    std::size_t first = 0;
    std::size_t differing = 0;
    for (std::size_t i = count; i-- > 0;) {
      if (!differs(i)) continue;
      first = i;
      ++differing;
    }
    if (differing == 0) return;
    found_.push_back(
        {fmt::format("{} {}{}", noun, first,
                     differing > 1 ? fmt::format(" (the first of {})", differing) : ""),
         describe(file_, first), describe(source_, first)});
  }

  // llama.cpp's converter leaves out XLM-RoBERTa's mask, which is no word of any text.
  [[nodiscard]] bool is_free(std::size_t id) const {
    const auto mask = source_.ids.find("mask");
    return file_.is_padding(id) && (source_.is_padding(id) || (mask != source_.ids.end() &&
                                                               std::cmp_equal(mask->second, id)));
  }

  void compare_tokens() {
    const auto differs = [&](std::size_t id) {
      return !is_free(id) && (file_.tokens[id] != source_.tokens[id] ||
                              file_.is_special(id) != source_.is_special(id));
    };
    compare_each("token", file_.tokens.size(), differs, [](const Vocabulary& one, std::size_t id) {
      return (one.is_special(id) ? "the special " : "") + quoted(one.tokens[id]);
    });
  }

  void compare_merges() {
    const auto merge = [](const Vocabulary& one, std::size_t i) {
      return i < one.merges.size() ? quoted(one.merges[i]) : "missing";
    };
    const auto [fewer, more] = std::minmax({file_.merges.size(), source_.merges.size()});
    compare_each(
        "merge", more,
        [&, least = fewer](std::size_t i) {
          return i >= least || file_.merges[i] != source_.merges[i];
        },
        merge);
  }

  // A unigram adds its scores up. Pairs only go by their order, in which runs of spaces are tied.
  void compare_scores() {
    if (source_.scores.empty()) return;
    std::vector<std::size_t> order;
    const auto last = -static_cast<float>(source_.merges.size());
    for (std::size_t id = 0; id < source_.tokens.size(); ++id) {
      if (source_.types[id] == Vocabulary::Type::normal &&
          (source_.merges.empty() || source_.scores[id] > last))
        order.push_back(id);
    }
    std::ranges::stable_sort(order, std::greater(),
                             [&](std::size_t id) { return source_.scores[id]; });
    const auto theirs = [&](std::size_t i) { return file_.scores[order[i]]; };
    const auto ours = [&](std::size_t i) { return source_.scores[order[i]]; };
    std::size_t ties = 0;
    for (std::size_t i = 0; i < order.size(); ++i) {
      if (i > 0 && ours(i) < ours(i - 1) && theirs(i) == theirs(i - 1)) ++ties;
      const bool is_wrong = source_.kind == Kind::unigram
                                ? std::abs(theirs(i) - ours(i)) > 1e-5F * std::abs(ours(i))
                                : i > 0 && ours(i) < ours(i - 1) &&
                                      (theirs(i) > theirs(i - 1) || ties > order.size() / 10);
      if (!is_wrong) continue;
      return found_.push_back({"the score of " + quoted(source_.tokens[order[i]]),
                               fmt::format("{}", theirs(i)), fmt::format("{}", ours(i))});
    }
  }

  void compare_ids() {
    const auto token_for = [](const std::string& role) {
      return [role](const Vocabulary& one) {
        return one.ids.contains(role) ? quoted(one.tokens[one.ids.at(role)]) : "not set";
      };
    };
    if (source_.adds_bos) compare("bos_token", token_for("bos"));
    if (source_.kind != Kind::byte_pairs && source_.ids.contains("unk") &&
        file_.ids.contains("unk"))
      compare("unk_token", token_for("unk"));
    const bool ends_alike = file_.ids.contains("eos") && !source_.adds_eos &&
                            std::ranges::count(source_.ends, file_.ids.at("eos")) > 0;
    if (source_.ids.contains("eos") && !ends_alike) compare("eos_token", token_for("eos"));
    for (const bool of_source : {true, false}) {
      const Vocabulary& one = of_source ? source_ : file_;
      for (const std::int64_t id : one.ends) {
        if (std::ranges::count((of_source ? file_ : source_).ends, id) > 0 ||
            always_ends_a_reply(file_.tokens[id]) || (!ends_alike && id == one.ends[0]))
          continue;
        found_.push_back({"the end token " + quoted(one.tokens[id]), of_source ? "missing" : "set",
                          of_source ? "set" : "missing"});
      }
    }
  }

  const Vocabulary& file_;
  const Vocabulary& source_;
  std::vector<Disagreement> found_;
};

}  // namespace

std::vector<Disagreement> compare_vocabularies(const Vocabulary& file, const Vocabulary& source) {
  return VocabularyProof(file, source).run();
}

}  // namespace statedict::detail
