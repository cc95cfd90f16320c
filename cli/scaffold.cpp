#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "io/local_store.hpp"
#include "scaffold_names.hpp"
#include "scaffold_schema.hpp"
#include "steps/driver.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

using namespace detail;
using Kind = Schema::Kind;

constexpr std::size_t kLineWidth = 100;
// Comments line up after declarations that are no longer than this.
constexpr std::size_t kWidestDeclaration = 48;

const Schema& element_of(const Schema& schema) {
  return schema.kind == Kind::vector ? element_of(schema.members[0]) : schema;
}

// Equal for what one C++ type serves. Ranks count, which keeps a Linear apart from a Conv2d.
std::string signature(const Schema& schema) {
  std::vector<std::string> members;
  for (const Schema& member : schema.members) {
    if (member.kind == Kind::skipped) continue;
    const std::string name = schema.kind == Kind::record ? string_literal(member.name) : "";
    members.push_back(name + (member.optional ? "?" : "") + signature(member));
  }
  std::ranges::sort(members);
  std::string text =
      fmt::format("({} {} {}", static_cast<int>(schema.kind), schema.shape.size(), schema.detail);
  for (const std::string& member : members) text += member;
  return text + ")";
}

// What the tensors of PyTorch's own layers suggest, if anything.
std::string layer_name(const Schema& record) {
  std::optional<std::size_t> rank;
  for (const Schema& member : record.members) {
    if (member.name == "running_mean") return "BatchNorm";
    if (member.name == "weight" && member.kind == Kind::tensor) rank = member.shape.size();
  }
  const auto is_bias = [](const Schema& member) { return member.name == "bias"; };
  const bool has_bias = std::ranges::any_of(record.members, is_bias);
  if (!rank || *rank < 1 || *rank > 5 || record.members.size() != (has_bias ? 2U : 1U)) return {};
  if (*rank == 2) return has_bias ? "Linear" : "Matrix";  // An embedding has no bias either.
  return *rank == 1 ? "Norm" : fmt::format("Conv{}d", *rank - 2);
}

std::string extents_text(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) {
    text += (text.empty() ? "" : ", ") + (extent < 0 ? "?" : std::to_string(extent));
  }
  return "[" + text + "]";
}

// A layer's type serves many shapes, so the member that holds it tells its own.
std::string comment_on(const Schema& schema) {
  if (schema.kind == Kind::tensor) {
    return (schema.dtype ? std::string(to_string(*schema.dtype)) + " " : "") +
           extents_text(schema.shape);
  }
  if (schema.kind == Kind::vector) {
    const std::string each = comment_on(schema.members[0]);
    const std::string length =
        schema.shape[0] < 0 ? "of several lengths" : count_text(schema.shape[0], "element");
    return each.empty() ? length : length + ": " + each;
  }
  const auto weight = std::ranges::find(schema.members, "weight", &Schema::name);
  const bool has_weight = weight != schema.members.end() && weight->kind == Kind::tensor;
  return has_weight ? "weight " + extents_text(weight->shape) : "";
}

class Writer {
 public:
  Writer(const Schema& root, const std::string& name) {
    type_names_.claim(name);
    declare_members(root);
    types_.push_back({name, root});
  }

  [[nodiscard]] std::string text() const {
    std::string out;
    for (const Type& type : types_) out += "\n" + struct_text(type);
    return out;
  }

 private:
  struct Type {
    std::string name;
    Schema record;  // Stands for every use.
  };
  // Members and their identifiers.
  using Fields = std::vector<std::pair<const Schema*, std::string>>;

  // Depth first, so that each type comes before those that use it.
  void declare_members(const Schema& record) {
    for (const Schema& member : record.members) {
      const Schema& element = element_of(member);
      if (element.kind != Kind::record) continue;
      declare_members(element);
      const auto [known, is_new] = positions_.try_emplace(signature(element), types_.size());
      if (is_new) {
        types_.push_back({type_names_.claim(name_for(member)), element});
      } else {
        merge(types_[known->second].record, element);
      }
    }
  }

  static std::string name_for(const Schema& member) {
    if (std::string name = layer_name(element_of(member)); !name.empty()) return name;
    std::string_view name = member.name;
    if (name.empty() || parse_index(name)) return "Layer";
    if (member.kind == Kind::vector && name.ends_with('s') && !name.ends_with("ss")) {
      name.remove_suffix(1);
    }
    return type_identifier(name);
  }

  [[nodiscard]] std::string type_of(const Schema& schema) const {
    const std::string type = schema.kind == Kind::tensor  ? "sd::Tensor"
                             : schema.kind == Kind::plain ? schema.detail
                             : schema.kind == Kind::vector
                                 ? "std::vector<" + type_of(schema.members[0]) + ">"
                                 : types_[positions_.at(signature(schema))].name;
    return schema.optional ? "std::optional<" + type + ">" : type;
  }

  [[nodiscard]] std::string struct_text(const Type& type) const {
    Fields fields;
    std::string notes;
    for (const Schema& member : type.record.members) {
      if (member.kind != Kind::skipped) {
        fields.emplace_back(&member, "");
        continue;
      }
      notes += fmt::format("  // {} is left out ({}).\n", string_literal(member.name),
                           printable(member.detail));
    }
    // Members that can keep their names choose first.
    Scope scope;
    for (const bool unchanged : {true, false}) {
      for (auto& [member, identifier] : fields) {
        const bool is_root_list = member->name.empty() && member->kind == Kind::vector;
        const std::string wanted = is_root_list ? "layers" : member_identifier(member->name);
        if ((wanted == member->name) == unchanged) identifier = scope.claim(wanted);
      }
    }
    return fmt::format("struct {} {{\n{}{}{}}};\n", type.name, declarations(fields), notes,
                       field_list(type.name, fields));
  }

  [[nodiscard]] std::string declarations(const Fields& fields) const {
    std::vector<std::string> lines;
    std::size_t width = 0;
    for (const auto& [member, identifier] : fields) {
      const bool is_plain = member->kind == Kind::plain;
      lines.push_back(fmt::format("{} {}{};", type_of(*member), identifier, is_plain ? "{}" : ""));
      if (lines.back().size() <= kWidestDeclaration) width = std::max(width, lines.back().size());
    }
    std::string text;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      const std::string comment = comment_on(*fields[i].first);
      text += comment.empty() ? fmt::format("  {}\n", lines[i])
                              : fmt::format("  {:{}}  // {}\n", lines[i], width, comment);
    }
    return text;
  }

  static std::string field_list(const std::string& type, const Fields& fields) {
    const auto is_renamed = [](const auto& field) { return field.first->name != field.second; };
    if (std::ranges::any_of(fields, is_renamed)) {
      std::string text = "  static void statedict_fields(auto& self, auto& field) {\n";
      for (const auto& [member, identifier] : fields) {
        text += fmt::format("    field({}, self.{});\n", string_literal(member->name), identifier);
      }
      return text + "  }\n";
    }
    const std::string_view start = "  STATEDICT_FIELDS(";
    std::string text = std::string(start) + type;
    for (const auto& [member, identifier] : fields) {
      const std::size_t column = text.size() - (text.rfind('\n') + 1);
      const bool fits = column + identifier.size() + 3 <= kLineWidth;
      text += (fits ? ", " : ",\n" + std::string(start.size(), ' ')) + identifier;
    }
    return text + ")\n";
  }

  std::deque<Type> types_;
  std::unordered_map<std::string, std::size_t> positions_;  // By signature.
  Scope type_names_;
};

// The `LoadOptions` that select what the command's arguments did.
std::string options_text(const Selection& input) {
  std::string text;
  const auto add_list = [&](std::string_view member, const auto& items, const auto& spell) {
    std::string list;
    for (const auto& item : items) list += (list.empty() ? "" : ", ") + spell(item);
    if (!list.empty()) text += fmt::format(", .{} = {{{}}}", member, list);
  };
  if (input.top_level_key) text += ", .top_level_key = " + string_literal(*input.top_level_key);
  add_list("include", input.include, string_literal);
  add_list("exclude", input.exclude, string_literal);
  add_list("remap", input.remap, [](const auto& rule) {
    return fmt::format("{{{}, {}}}", string_literal(rule.first), string_literal(rule.second));
  });
  return text.empty() ? "" : ", {" + text.substr(2) + "}";
}

}  // namespace

int scaffold(const ScaffoldArguments& arguments) {
  if (!is_type_identifier(arguments.name)) {
    fail(ErrorKind::invalid_argument,
         "--name {}: expected an identifier that starts with a capital", printable(arguments.name));
  }
  const Checkpoint file = open_input(arguments.file, arguments.input.for_opening());
  const Request request = request_for(file, arguments.input);
  const Checkpoint checkpoint = select(file, request.selection, request.transforms);
  print_notes(checkpoint.notes());
  const bool is_url = !url_scheme(arguments.file).empty();
  const std::string source =
      is_url ? fmt::format("sd::remote::open({})", string_literal(shown_path(arguments.file)))
             : string_literal(arguments.file);
  print(naming_input(checkpoint, [&] {
    Schema root = schema_of(Inventory(checkpoint));
    if (root.kind == Kind::skipped) fail(ErrorKind::not_found, "there is nothing to load");
    if (root.kind == Kind::vector) root = {.members = {std::move(root)}};
    return fmt::format(
        "// Structs that load a checkpoint. A ? is an extent that differs from use to use.\n"
        "//\n"
        "//   {} model;\n"
        "//   sd::load(model, {}{});\n"
        "\n"
        "{}#include <statedict/statedict.hpp>\n\n"
        "namespace sd = statedict;\n{}",
        arguments.name, source, options_text(request.selection),
        is_url ? "#include <statedict/remote.hpp>\n" : "", Writer(root, arguments.name).text());
  }));
  return 0;
}

}  // namespace statedict::cli
