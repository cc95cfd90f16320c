#include "llama/formulas.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

double real_of(const Value* value) { return Settings(value, "in it").as_number(); }
bool is_truthy(const Value* value) { return Settings(value).is_true(); }
bool is_real(const Value* value) { return value->is<double>() || value->is<std::int64_t>(); }

}  // namespace

void Formulas::define(std::string_view name, const Value* value) {
  names_[std::string(name)] = value != nullptr ? value : none_;
}

Settings Formulas::operator()(const Settings& formula) {
  if (!formula.is_set()) return Settings();
  const std::string text(formula.as_text());
  try {
    auto found = parsed_.find(text);
    if (found == parsed_.end()) found = parsed_.emplace(text, parse_formula(text, *tree_)).first;
    return Settings(evaluate(found->second), formula.name());
  } catch (const Error& error) {
    rethrow_in(fmt::format("the formula \"{}\"", printable(text, 200)), error);
  }
}

void Formulas::spend(std::size_t steps) {
  if (steps > steps_left_) fail(ErrorKind::limit, "it takes too long");
  steps_left_ -= steps;
}

const Value* Formulas::evaluate(const Formula& formula) {
  using enum Formula::Kind;
  spend(1);
  const std::vector<Formula>& parts = formula.parts;
  if (formula.kind == constant) return formula.constant;
  if (formula.kind == each) return for_each(formula);
  if (formula.kind == choice) return evaluate(parts[is_truthy(evaluate(parts[1])) ? 0 : 2]);
  if (formula.kind == name) {
    const auto found = names_.find(formula.word);
    if (found == names_.end())
      fail(ErrorKind::invalid_argument, "{} is not among the family's defaults or values",
           printable(formula.word));
    return found->second;
  }
  if (parts.size() == 2 && (formula.word == "and" || formula.word == "or")) {
    const Value* const left = evaluate(parts[0]);
    return is_truthy(left) == (formula.word == "or") ? left : evaluate(parts[1]);
  }
  Values given;
  for (const Formula& part : parts) given.push_back(evaluate(part));
  if (formula.kind == list) return tree_->add(Sequence{.items = std::move(given)});
  if (formula.kind != dict) return this->call(formula.word, given);
  Dict pairs;
  for (std::size_t i = 0; i < given.size(); i += 2) {
    if (!given[i]->is<String>()) fail(ErrorKind::invalid_argument, "a key must be text");
    if (!given[i + 1]->is<None>()) pairs.items.emplace_back(given[i], given[i + 1]);
  }
  return tree_->add(std::move(pairs));
}

const Value* Formulas::for_each(const Formula& formula) {
  Sequence results;
  for (const Value* const member : members(evaluate(formula.parts[1]))) {
    define(formula.word, member);
    if (formula.parts.size() == 2 || is_truthy(evaluate(formula.parts[2])))
      results.items.push_back(evaluate(formula.parts[0]));
  }
  return tree_->add(std::move(results));
}

// A dict gives its keys, and None nothing.
Formulas::Values Formulas::members(const Value* container) {
  Values all;
  if (const auto* list = container->get<Sequence>()) {
    all = list->items;
  } else if (const auto* dict = container->get<Dict>()) {
    for (const Dict::Item& item : dict->items) all.push_back(item.first);
  } else if (!container->is<None>()) {
    fail(ErrorKind::unsupported, "{} is no list", repr(*container, 60));
  }
  spend(all.size() / 16);
  return all;
}

bool Formulas::are_equal(const Value* a, const Value* b, int depth) {
  constexpr int kDeepest = 8;
  if (is_real(a) && is_real(b)) return real_of(a) == real_of(b);
  if (!a->is<Sequence>() || !b->is<Sequence>() || depth == kDeepest) return repr(*a) == repr(*b);
  spend(a->get<Sequence>()->items.size());
  return std::ranges::equal(members(a), members(b), [&](const Value* x, const Value* y) {
    return are_equal(x, y, depth + 1);
  });
}

const Value* Formulas::number(double value, bool is_integer) {
  if (!(std::abs(value) < (is_integer ? 0x1p53 : HUGE_VAL)))
    fail(ErrorKind::unsupported, "it comes to {}", value);
  return is_integer ? tree_->add(static_cast<std::int64_t>(value)) : tree_->add(value);
}

const Value* Formulas::arithmetic(const std::string& word, const Value* left, const Value* right) {
  if (word == "+" && left->is<Sequence>()) {
    Sequence both{.items = members(left)};
    std::ranges::copy(members(right), std::back_inserter(both.items));
    spend(both.items.size());
    return tree_->add(std::move(both));
  }
  const double a = real_of(left);
  const double b = real_of(right);
  if (word[0] == '<' || word[0] == '>')
    return tree_->add(a == b ? word.size() == 2 : (a < b) == (word[0] == '<'));
  if (word == "/" || word == "**") return number(word == "/" ? a / b : std::pow(a, b), false);
  const double result = word == "+"    ? a + b
                        : word == "-"  ? a - b
                        : word == "*"  ? a * b
                        : word == "//" ? std::floor(a / b)
                                       : a - b * std::floor(a / b);
  return number(result, left->is<std::int64_t>() && right->is<std::int64_t>());
}

const Value* Formulas::call(const std::string& word, const Values& given) {
  if ((word == "min" || word == "max") && !given.empty()) {
    const Values all = given.size() == 1 ? members(given[0]) : given;
    if (all.empty()) return none_;
    return word == "min" ? std::ranges::min(all, {}, real_of) : std::ranges::max(all, {}, real_of);
  }
  if (given.size() == 1) {
    const Value* const only = given[0];
    if (word == "not") return tree_->add(!is_truthy(only));
    if (word == "len") return tree_->add(std::int64_t{std::ssize(members(only))});
    if (word == "int") return number(std::trunc(real_of(only)), true);
    if (word == "log") return number(std::log(real_of(only)), false);
    if (word == "range") {
      Sequence numbers;
      const std::int64_t count = std::max<std::int64_t>(Settings(only, "count").as_integer(), 0);
      spend(count);
      for (std::int64_t i = 0; i < count; ++i) numbers.items.push_back(tree_->add(i));
      return tree_->add(std::move(numbers));
    }
  } else if (given.size() == 2) {
    const Value* const a = given[0];
    const Value* const b = given[1];
    if (word == "==" || word == "!=") return tree_->add(are_equal(a, b) == (word == "=="));
    if (word == "in" && b->is<String>())
      return tree_->add(b->get<String>()->find(Settings(a).as_text()) != std::string::npos);
    if (word == "in")
      return tree_->add(
          std::ranges::any_of(members(b), [&](const Value* one) { return are_equal(a, one); }));
    if (word == "[") {
      const auto* list = a->get<Sequence>();
      const Value* const found =
          list == nullptr ? find_item(a, Settings(b, "key").as_text())
          : std::cmp_less(static_cast<std::uint64_t>(Settings(b, "index").as_integer()),
                          list->items.size())
              ? list->items[*b->get<std::int64_t>()]
              : nullptr;
      return found != nullptr ? found : none_;
    }
    if (is_among_words(word, "+ - * / // % ** < <= > >=")) return arithmetic(word, a, b);
  }
  fail(ErrorKind::invalid_argument, "there is no function {} of {}", printable(word),
       count_text(given.size(), "argument"));
}

}  // namespace statedict::detail
