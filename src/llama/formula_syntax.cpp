#include "llama/formula_syntax.hpp"

#include <array>
#include <cctype>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "hf/settings.hpp"

namespace statedict::detail {
namespace {

class FormulaParser {
 public:
  using Kind = Formula::Kind;

  FormulaParser(std::string_view text, Tree& tree) : rest_(text), tree_(tree) { advance(); }

  Formula whole() {
    Formula all = choice();
    if (!word_.empty()) fail_here();
    return all;
  }

 private:
  static bool is_of_name(char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
  }

  static Formula call(std::string_view word, std::vector<Formula> parts) {
    return {Kind::call, std::string(word), std::move(parts)};
  }

  [[noreturn]] void fail_here() const {
    fail(ErrorKind::invalid_argument, "it cannot go on with '{}'", printable(word_));
  }

  void advance() {
    // The count of words also bounds the depth of every recursion.
    constexpr int kMostWords = 300;
    if (++words_ > kMostWords) fail(ErrorKind::invalid_argument, "it is too long");
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    std::size_t length = std::min<std::size_t>(1, rest_.size());
    if (rest_.starts_with('\'')) {
      length = std::min(rest_.find('\'', 1), rest_.size() - 1) + 1;
    } else if (length > 0 && is_of_name(rest_[0])) {
      const bool is_number = std::isdigit(static_cast<unsigned char>(rest_[0])) != 0;
      while (length < rest_.size() &&
             (is_of_name(rest_[length]) ||
              (is_number && (rest_[length] == '.' || rest_.substr(length - 1, 2) == "e-"))))
        ++length;
    } else if (rest_.size() > 1 && is_among_words(rest_.substr(0, 2), "== != <= >= // **")) {
      length = 2;
    }
    word_ = rest_.substr(0, length);
    rest_.remove_prefix(length);
  }

  std::string_view take() {
    const std::string_view taken = word_;
    advance();
    return taken;
  }
  bool takes(std::string_view word) { return word_ == word && !take().empty(); }
  void expect(std::string_view word) {
    if (!takes(word)) fail_here();
  }

  Formula choice() {
    Formula first = binary(0);
    if (!takes("if")) return first;
    Formula condition = binary(0);
    expect("else");
    return {Kind::choice, {}, {std::move(first), std::move(condition), choice()}};
  }

  Formula binary(std::size_t level) {
    constexpr auto kLevels = std::to_array<std::string_view>(
        {"or", "and", "== != < <= > >= in not", "+ -", "* / // %", "**"});
    if (level == 2 && takes("not")) return call("not", {binary(level)});
    if (level == 5 && takes("-")) return call("-", {constant(std::int64_t{0}), binary(level)});
    if (level == kLevels.size()) return indexed();
    Formula left = binary(level + 1);
    while (!word_.empty() && is_among_words(word_, kLevels[level])) {
      const bool is_negated = takes("not");
      if (is_negated && word_ != "in") fail_here();
      const std::string_view word = take();
      left = call(word, {std::move(left), binary(word == "**" ? level : level + 1)});
      if (is_negated) left = call("not", {std::move(left)});
    }
    return left;
  }

  Formula indexed() {
    Formula all = atom();
    while (word_ == "." || word_ == "[") {
      const bool is_dotted = take() == ".";
      all = call("[", {std::move(all), is_dotted ? constant(std::string(take())) : choice()});
      if (!is_dotted) expect("]");
    }
    return all;
  }

  Formula listed(Formula all, std::string_view end) {
    while (!takes(end)) {
      if (!all.parts.empty())
        expect(all.kind == Kind::dict && all.parts.size() % 2 == 1 ? ":" : ",");
      all.parts.push_back(choice());
      if (all.kind != Kind::list || all.parts.size() > 1 || !takes("for")) continue;
      all = {Kind::each, std::string(take()), std::move(all.parts)};
      expect("in");
      all.parts.push_back(binary(0));
      if (takes("if")) all.parts.push_back(binary(0));
      if (word_ != end) fail_here();
    }
    if (all.kind == Kind::dict && all.parts.size() % 2 == 1) fail_here();
    return all;
  }

  template <class T>
  Formula constant(T value) {
    return {.kind = Kind::constant, .constant = tree_.add(std::move(value))};
  }

  Formula atom() {
    if (takes("[")) return listed({Kind::list}, "]");
    if (takes("{")) return listed({Kind::dict}, "}");
    if (takes("(")) {
      Formula inner = choice();
      expect(")");
      return inner;
    }
    if (word_.size() > 1 && word_.starts_with('\'') && word_.ends_with('\'')) {
      const std::string_view quoted = take();
      return constant(std::string(quoted.substr(1, quoted.size() - 2)));
    }
    if (word_.empty() || !is_of_name(word_[0])) fail_here();
    const std::string_view word = take();
    if (word == "None") return constant(None{});
    if (word == "True" || word == "False") return constant(word == "True");
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0)
      return {.kind = Kind::constant, .constant = parse_json_tree(word, tree_)};
    return takes("(") ? listed(call(word, {}), ")") : Formula{Kind::name, std::string(word)};
  }

  std::string_view rest_;
  std::string_view word_;
  int words_ = 0;
  Tree& tree_;
};

}  // namespace

Formula parse_formula(std::string_view text, Tree& tree) {
  return FormulaParser(text, tree).whole();
}

}  // namespace statedict::detail
