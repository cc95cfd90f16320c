#include "steps.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/file_source.hpp"
#include "io/sources.hpp"
#include "os/paths.hpp"
#include "statedict/remote.hpp"
#include "steps/catalog.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

std::string flag_named(std::string_view name) {
  std::string flag = "--" + std::string(name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

const Parameter& parameter_of(const StepRow& row, std::string_view name) {
  return *std::ranges::find(row.parameters, name, &Parameter::name);
}

// "RE" for a pattern, and "BEGIN:END:STEP" for "begin:end:step".
std::string operand_text(const StepRow& row, std::string operand) {
  const Parameter::Type type =
      parameter_of(row, operand.substr(0, operand.find_first_of(":/="))).type;
  if (type == Parameter::Type::pattern || type == Parameter::Type::patterns) return "RE";
  if (type == Parameter::Type::texts) operand = operand.substr(0, operand.find('='));
  for (char& letter : operand) letter = static_cast<char>(std::toupper(letter));
  return operand;
}

void add_flags(const StepRow& row, std::vector<StepFlag>& flags) {
  StepFlag flag{flag_named(row.flag.empty() ? row.name : row.flag),
                {},
                std::string(row.help),
                StepFlag::Kind::step,
                &row};
  for (const std::string& operand : split_at(row.operands, ' '))
    flag.operands.push_back(operand_text(row, operand));
  flags.push_back(flag);
  for (const Parameter& parameter : row.parameters) {
    if (parameter.type == Parameter::Type::flag) {
      flags.push_back({flag.name + flag_named(parameter.name).substr(1), flag.operands,
                       fmt::format("As {}, for {} layers", flag.name, parameter.name), flag.kind,
                       &row, &parameter});
    } else if (!parameter.option.empty()) {
      flags.push_back({flag_named(parameter.option),
                       {operand_text(row, std::string(parameter.name))},
                       std::string(parameter.help),
                       StepFlag::Kind::modifier,
                       &row,
                       &parameter});
    }
  }
}

Checkpoint open_anywhere(const std::string& path) { return remote::open(path); }

// "@FILE" is that file's text, and "@@" starts text with one "@".
std::string text_or_file(const std::string& word) {
  if (!word.starts_with('@')) return word;
  if (word.starts_with("@@")) return word.substr(1);
  try {
    const SourcePtr file = file_source(path_from(word.substr(1)));
    if (file->size() > Limits().header_bytes)
      fail_limit("its text", "header_bytes", Limits().header_bytes);
    return read_string(*file, 0, file->size());
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}; write @@ for text that starts with @", printable(word.substr(1)),
         error.what());
  }
}

// Turns one flag's words into its step's arguments.
class WordReader {
 public:
  explicit WordReader(const GivenStep& given) : row_(*given.flag->row) {
    const Words operands = split_at(row_.operands, ' ');
    for (std::size_t i = 0; i < operands.size(); ++i) read_operand(operands[i], given.words[i]);
    if (given.flag->parameter != nullptr) add(given.flag->parameter->name, tree_->add(true));
  }

  void read(std::string_view name, const std::string& word) {
    add(name, value_of(parameter_of(row_, name).type, word));
  }
  [[nodiscard]] Transform step() const {
    return row_.make(Arguments(row_, given_, tree_, open_anywhere));
  }

 private:
  void add(std::string_view name, const Value* value) {
    given_.items.emplace_back(tree_->add(std::string(name)), value);
  }

  void read_operand(const std::string& operand, const std::string& word) {
    const std::size_t at = operand.find_first_of(":/=");
    if (at == std::string::npos) return read(operand, word);
    const Words names = split_at(operand, operand[at]);
    if (parameter_of(row_, names[0]).type == Parameter::Type::texts) return read_pairs(names, word);
    Words parts = split_at(word, operand[at]);
    if (operand[at] == '=' && parts.size() > 2)
      parts = {parts[0], word.substr(parts[0].size() + 1)};
    if (parts.size() > names.size() ||
        (parts.size() < names.size() && parameter_of(row_, names[parts.size()]).fallback.empty()))
      fail(ErrorKind::invalid_argument, "expected {}, not '{}'", operand_text(row_, operand),
           printable(word));
    for (std::size_t i = 0; i < parts.size(); ++i) read(names[i], parts[i]);
  }

  // "q=8,k=2", or only "q,k".
  void read_pairs(const Words& names, const std::string& word) {
    Sequence keys;
    Sequence values;
    for (const std::string& pair : split_at(word, ',')) {
      const std::size_t equals = pair.rfind('=');
      keys.items.push_back(tree_->add(pair.substr(0, equals)));
      if (equals != std::string::npos)
        values.items.push_back(value_of(Parameter::Type::integer, pair.substr(equals + 1)));
    }
    add(names[0], tree_->add(std::move(keys)));
    add(names[1], tree_->add(std::move(values)));
  }

  const Value* value_of(Parameter::Type type, const std::string& word) {
    using enum Parameter::Type;
    if (type == texts || type == integers) {
      Sequence list;
      for (const std::string& one : split_at(word, ','))
        list.items.push_back(value_of(type == texts ? text : integer, one));
      return tree_->add(std::move(list));
    }
    if (type == integer) {
      std::int64_t whole = 0;
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), whole);
      if (error != std::errc() || end != word.data() + word.size())
        fail(ErrorKind::invalid_argument, "'{}' is no whole number", printable(word));
      return tree_->add(whole);
    }
    return type == number ? tree_->add(real_number(word))
                          : tree_->add(type == metadata ? text_or_file(word) : word);
  }

  const StepRow& row_;
  std::shared_ptr<Tree> tree_ = std::make_shared<Tree>();
  detail::Dict given_;
};

// The modifier that belongs to the step at `index`, or null. A shared one also serves the steps
// before that one, and the last one those after it. So does any that stands before the only such
// step.
const GivenStep* modifier_for(std::span<const GivenStep> given, std::size_t index,
                              const Parameter& parameter) {
  const auto is_modifier = [&](const GivenStep& one) {
    return one.flag->kind == StepFlag::Kind::modifier && one.flag->parameter == &parameter;
  };
  const auto is_alike = [&](const GivenStep& one) {
    return one.flag->kind == StepFlag::Kind::step && one.flag->row == given[index].flag->row;
  };
  for (const GivenStep& later : given.subspan(index + 1)) {
    if (is_modifier(later)) return &later;
    if (is_alike(later) && !parameter.is_shared) break;
  }
  if (!parameter.is_shared && std::ranges::count_if(given, is_alike) > 1) return nullptr;
  for (std::size_t i = index; i-- > 0;) {
    if (is_modifier(given[i])) return &given[i];
  }
  return nullptr;
}

std::vector<Transform> recipe_steps(const GivenStep& given) {
  const Checkpoint json = read_json_at(given.words[0], open_anywhere);
  const Subtree& subtree = Internal::subtree(json);
  const Recipe recipe = make_recipe(*subtree.root, subtree.tree, open_anywhere);
  return (given.flag->kind == StepFlag::Kind::recipe ? recipe : recipe.reversed()).transforms();
}

}  // namespace

const std::vector<StepFlag>& step_flags() {
  static const std::vector<StepFlag> flags = [] {
    std::vector<StepFlag> all;
    for (const StepRow& row : catalog()) add_flags(row, all);
    all.push_back({"--recipe", {"FILE"}, "Run the steps in a JSON file", StepFlag::Kind::recipe});
    all.push_back({"--reversed-recipe",
                   {"FILE"},
                   "Undo a recipe's steps, last first",
                   StepFlag::Kind::reversed_recipe});
    return all;
  }();
  return flags;
}

std::vector<Transform> make_steps(const std::vector<GivenStep>& given) {
  std::vector<Transform> steps;
  std::vector<const GivenStep*> used;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const StepFlag& flag = *given[i].flag;
    try {
      if (flag.row == nullptr) std::ranges::move(recipe_steps(given[i]), std::back_inserter(steps));
      if (flag.kind != StepFlag::Kind::step) continue;
      WordReader reader(given[i]);
      for (const Parameter& parameter : flag.row->parameters) {
        const GivenStep* const modifier =
            parameter.option.empty() ? nullptr : modifier_for(given, i, parameter);
        if (modifier != nullptr) reader.read(parameter.name, used.emplace_back(modifier)->words[0]);
      }
      steps.push_back(reader.step());
    } catch (const Error& error) {
      rethrow_in(flag.name, error);
    }
  }
  for (const GivenStep& one : given) {
    if (one.flag->kind != StepFlag::Kind::modifier || std::ranges::count(used, &one) > 0) continue;
    fail(ErrorKind::invalid_argument, "{} must follow the {} that it belongs to, once",
         one.flag->name, flag_named(one.flag->row->name));
  }
  return steps;
}

double real_number(const std::string& word) {
  char* end = nullptr;
  const double number = std::strtod(word.c_str(), &end);
  if (word.empty() || *end != '\0')
    fail(ErrorKind::invalid_argument, "'{}' is no number", printable(word));
  return number;
}

Words split_at(std::string_view text, char separator) {
  Words words;
  for (std::size_t begin = 0; !text.empty() && begin <= text.size();) {
    const std::size_t end = std::min(text.find(separator, begin), text.size());
    words.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return words;
}

}  // namespace statedict::cli
