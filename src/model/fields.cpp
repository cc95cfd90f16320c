#include "model/fields.hpp"

#include <array>

#include "base/fail.hpp"
#include "base/long_list.hpp"
#include "base/text.hpp"
#include "os/process.hpp"
#include "statedict/fields.hpp"
#include "tree/subtree.hpp"

namespace statedict {

void FieldVisitor::reserve(std::size_t more) {
  detail::reserve_more(fields_, more);
  detail::advise_huge_pages(fields_.data(), fields_.capacity() * sizeof(detail::NamedField));
}

void FieldVisitor::name_last(std::size_t count, std::string_view names) {
  for (std::size_t i = fields_.size() - count; i < fields_.size(); ++i) {
    if (names.starts_with(' ')) names.remove_prefix(1);
    const std::size_t end = std::min(names.find(','), names.size());
    fields_[i].name = names.substr(0, end);
    if (fields_[i].name.find(' ') != std::string::npos) std::erase(fields_[i].name, ' ');
    names.remove_prefix(std::min(end + 1, names.size()));
  }
}

namespace detail {

bool operator==(const TypeId& a, const TypeId& b) {
  if (a.info != nullptr && b.info != nullptr) return *a.info == *b.info;
  // Types that are local to a file may be spelled alike, and have such brackets.
  return a.tag == b.tag ||
         (a.spelling == b.spelling && a.spelling.find_first_of("({`") == std::string_view::npos);
}

void expect_own_type(const TypeId& listed, const TypeId& actual) {
  if (listed == actual) return;
  fail(ErrorKind::invalid_argument,
       "a {1} is held as a {0}, whose STATEDICT_FIELDS would leave out the rest of it; give {0} a "
       "statedict_fields that calls a virtual function, or list a base as "
       "{0}::statedict_fields(self, field)",
       type_name(listed), type_name(actual));
}

void resize_tensor(Tensor& tensor, DType dtype, const Shape& shape) {
  tensor = Internal::uninitialized(dtype, shape);
}

std::vector<NamedField> fields_of(const Field& field) {
  const FieldKind kind = field.type->kind;
  if (!field.layouts.empty() && (kind == FieldKind::model || kind == FieldKind::dict)) {
    fail(ErrorKind::invalid_argument, "a layout is for tensors, and cannot apply to all of {}",
         type_name(field.type->identify(field.object)));
  }
  FieldVisitor visitor;
  field.type->list(field.object, visitor);
  std::vector<NamedField> fields = std::move(Access::fields(visitor));
  for (NamedField& child : fields) {
    child.field.writable &= is_writable(field);
    std::vector<Layout>& layouts = child.field.layouts;
    for (const Layout& layout : field.layouts) layouts.push_back(layout);
  }
  return fields;
}

FieldKind held_kind(const FieldType& type) {
  const bool wraps = type.kind == FieldKind::optional && type.element != nullptr;
  return wraps ? held_kind(type.element()) : type.kind;
}

namespace {

std::string shortened_name(const TypeId& type) {
  std::string name =
      type.info != nullptr ? demangle(type.info->name()) : std::string(type.spelling);
  for (const std::string_view noise : {"(anonymous namespace)::", "{anonymous}::", "__cxx11::"}) {
    for (std::size_t at = 0; (at = name.find(noise)) != std::string::npos;) {
      name.erase(at, noise.size());
    }
  }
  constexpr std::size_t kLongest = 48;
  const std::size_t arguments = name.find('<');
  return name.size() > kLongest && arguments != std::string::npos
             ? name.substr(0, arguments) + "<...>"
             : name;
}

}  // namespace

std::string type_name(const TypeId& type) {
  // Each publish asks again, and demangling costs as much as describing a few tensors.
  // They have no destructors, because a static object's destructor may save.
  thread_local const char* last_key = nullptr;
  thread_local std::array<char, 64> known{};
  const char* const key = type.info != nullptr ? type.info->name() : type.spelling.data();
  if (last_key == key) return known.data();
  std::string name = shortened_name(type);
  if (name.size() < known.size()) {
    known[name.copy(known.data(), name.size())] = '\0';
    last_key = key;
  }
  return name;
}

void check_depth(std::size_t depth, std::string_view name) {
  constexpr std::size_t kDeepest = 256;
  if (depth <= kDeepest) return;
  fail(ErrorKind::limit, "the fields at {} nest more than {} deep; does a pointer form a cycle?",
       printable(name, 80), kDeepest);
}

void Owners::consider(std::string_view name, const Field& model,
                      const std::vector<NamedField>& fields) {
  if (!type || model.type->identify(model.object) != *type) return;
  if (names.empty()) {
    for (const NamedField& field : fields) {
      if (is_leaf(held_kind(*field.field.type))) leaf_names.push_back(field.name);
    }
  }
  names.emplace_back(name);
}

}  // namespace detail
}  // namespace statedict
