// Writes a checkpoint as C, for programs without a file system or a runtime.
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "c_arrays.hpp"
#include "commands.hpp"
#include "formats/write_files.hpp"
#include "io/local_destination.hpp"
#include "io/sources.hpp"
#include "os/paths.hpp"
#include "output.hpp"
#include "statedict/save.hpp"
#include "tensor/internal.hpp"
#include "tensor/tie_table.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

// GCC takes a few seconds over this many.
constexpr std::size_t kMostListedNumbers = 1 << 20;

constexpr std::string_view kHeaderStart = R"(/* Written by `statedict embed`. Edits will be lost. */
#ifndef {0}_H_INCLUDED
#define {0}_H_INCLUDED

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

)";

constexpr std::string_view kHeaderEnd = R"(
#ifdef __cplusplus
}
#endif

#endif
)";

constexpr std::string_view kTableDeclaration = R"(typedef struct {1}_tensor {{
  const char* name;
  const char* dtype; /* As in PyTorch. A float of fewer than 32 bits is given as its bits. */
  size_t rank;
  const int64_t* shape;
  const void* data; /* In row-major order. */
  size_t bytes;
}} {1}_tensor;

#define {0}_COUNT {2}
extern const {1}_tensor {1}_tensors[{0}_COUNT];
)";

constexpr std::string_view kSourceStart = R"(/* Written by `statedict embed`. Edits will be lost. */
#include "{1}.h"

/* Define these to choose the alignment, or a section in flash. */
#ifndef {0}_ALIGNMENT
#define {0}_ALIGNMENT 64
#endif
#ifndef {0}_ATTRIBUTES
#if defined(__GNUC__) || defined(__clang__) || defined(__CC_ARM)
#define {0}_ATTRIBUTES __attribute__((aligned({0}_ALIGNMENT)))
#elif defined(_MSC_VER)
#define {0}_ATTRIBUTES __declspec(align({0}_ALIGNMENT))
#else
#define {0}_ATTRIBUTES _Alignas({0}_ALIGNMENT)
#endif
#endif
)";

constexpr std::string_view kBeforeStrings = R"(
/* Some arrays are spelled as the bytes of a little-endian machine, in strings without a zero. */
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "these weights are little-endian"
#endif
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#endif
#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 15)
#pragma GCC diagnostic ignored "-Wunterminated-string-initialization"
#endif
)";

bool is_letter_or_digit(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

// The arrays' names. Each has the prefix, so none is a keyword.
class CNames {
 public:
  explicit CNames(const std::string& name) : prefix_(name), macro_prefix_(name) {
    if (name.empty() || name[0] <= '9' || name[0] == '_' ||
        !std::ranges::all_of(name, [](char c) { return is_letter_or_digit(c) || c == '_'; })) {
      fail(ErrorKind::invalid_argument,
           "--name {}: expected a letter, and then letters, digits or _", printable(name));
    }
    for (char& c : macro_prefix_) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
    // "t" would make a type such as size_t.
    for (const char* own :
         {"tensor", "tensors", "t", "COUNT", "ALIGNMENT", "ATTRIBUTES", "H_INCLUDED"})
      taken_.insert(prefix_ + '_' + own);
  }

  [[nodiscard]] const std::string& macro_prefix() const { return macro_prefix_; }

  // Its `_shape` and `_layout` are then taken too.
  std::string claim(std::string_view tensor) {
    constexpr std::size_t kLongest = 200;
    std::string wanted = prefix_ + '_';
    for (const char c : tensor.substr(0, kLongest)) {
      if (is_letter_or_digit(c) || wanted.back() != '_') wanted += is_letter_or_digit(c) ? c : '_';
    }
    std::string name = wanted;
    for (std::size_t& number = last_numbers_[wanted]; !is_free(name);)
      name = fmt::format("{}{}{}", wanted, wanted.ends_with('_') ? "" : "_", ++number + 1);
    for (const char* const ending : kEndings) taken_.insert(name + ending);
    return name;
  }

 private:
  static constexpr std::array kEndings = {"", "_shape", "_layout"};

  [[nodiscard]] bool is_free(const std::string& name) const {
    return !name.ends_with('_') && std::ranges::none_of(kEndings, [&](const char* ending) {
      return taken_.contains(name + ending);
    });
  }

  std::string prefix_;
  std::string macro_prefix_;
  std::set<std::string> taken_;
  std::map<std::string, std::size_t> last_numbers_;
};

// Blocks and metadata survive only in their own format.
Format own_format(const Checkpoint& checkpoint) {
  return checkpoint.format() == "gguf"          ? Format::gguf
         : checkpoint.format() == "safetensors" ? Format::safetensors
                                                : Format::pytorch;
}

// The text of the two files.
class Embedding {
 public:
  explicit Embedding(const std::string& name) : name_(name), names_(name) {
    header_ = fmt::format(fmt::runtime(kHeaderStart), names_.macro_prefix());
    source_ = fmt::format(fmt::runtime(kSourceStart), names_.macro_prefix(), name_);
  }

  void add_file(std::span<const std::byte> bytes) {
    header_ += fmt::format("#define {}_SIZE {}\n", names_.macro_prefix(), bytes.size());
    add_array(name_ + "_data", DType::uint8, bytes);
  }

  void add_tensors(const Checkpoint& checkpoint) {
    const std::vector<Entry>& entries = checkpoint.entries();
    if (entries.empty()) fail(ErrorKind::not_found, "it has no tensors to embed");
    header_ +=
        fmt::format(fmt::runtime(kTableDeclaration), names_.macro_prefix(), name_, entries.size());
    TieTable<std::string> arrays;
    std::string table;
    for (const Entry& entry : entries) {
      const std::string own = names_.claim(entry.name());
      const LazyTensor* const tensor = Internal::tensor(entry).get();
      header_ +=
          fmt::format("\n/* {} {} */\n", to_string(entry.dtype()), shape_text(entry.shape()));
      if (const auto [tied, is_new] = arrays.try_emplace(tensor, own); is_new) {
        const Tensor values = entry.read();
        add_array(own, entry.dtype(),
                  {static_cast<const std::byte*>(values.data()), values.nbytes()});
      } else {
        header_ += fmt::format("#define {} {}\n", own, tied->second);
      }
      add_shape(own, entry.shape());
      table +=
          fmt::format("  {{{0}, \"{1}\", {2}, {3}_shape, {3}, {4}}},\n", c_string(entry.name()),
                      to_string(entry.dtype()), entry.shape().size(), own, tensor->nbytes());
    }
    source_ += fmt::format("\nconst {0}_tensor {0}_tensors[{1}_COUNT] = {{\n{2}}};\n", name_,
                           names_.macro_prefix(), table);
  }

  // Both are whole before either replaces an old one.
  void write(const std::string& folder, bool replaces_any) {
    header_ += kHeaderEnd;
    for (const char* extension : {".h", ".c"}) {
      if (!replaces_any) expect_generated(local_folder(path_from(folder)), name_ + extension);
    }
    LocalOutput output;
    std::vector<std::unique_ptr<Destination>> files;
    for (const std::string* text : {&header_, &source_}) {
      files.push_back(output.destination(folder,
                                         checkpoint_names(name_ + (text == &header_ ? ".h" : ".c")),
                                         {.durable = false, .makes_folder = true}));
      files.back()->stage(text->size(), [&](Sink& sink) { sink.write_text(0, *text); });
    }
    for (const auto& file : files) file->commit_file();
  }

 private:
  static void expect_generated(const Folder& folder, const std::string& name) {
    if (!folder.has(name)) return;
    const std::string_view mark = kSourceStart.substr(0, kSourceStart.find('\n'));
    const SourcePtr file = folder.open(name);
    if (file->size() == 0 ||
        (file->size() >= mark.size() && read_string(*file, 0, mark.size()) == mark))
      return;
    fail(ErrorKind::io,
         "{} was not written by embed; choose another --name, or replace it with --force",
         printable(folder.location(name)));
  }

  void add_array(const std::string& name, DType dtype, std::span<const std::byte> bytes) {
    const CArray array(name, dtype, bytes, lists_left_);
    if (!array.is_listed() && !std::exchange(has_strings_, true)) source_ += kBeforeStrings;
    header_ += array.declaration();
    source_ += '\n';
    array.write_definition(names_.macro_prefix() + "_ATTRIBUTES",
                           [&](std::string_view text) { source_ += text; });
  }

  void add_shape(const std::string& name, const Shape& shape) {
    const std::string declarator =
        fmt::format("const int64_t {}_shape[{}]", name, std::max<std::size_t>(shape.size(), 1));
    const std::string extents = shape.empty() ? "[1]" : shape_text(shape);
    header_ += fmt::format("extern {};\n", declarator);
    source_ += fmt::format("{} = {{{}}};\n", declarator, extents.substr(1, extents.size() - 2));
  }

  std::string name_;
  CNames names_;
  std::string header_;
  std::string source_;
  std::size_t lists_left_ = kMostListedNumbers;
  bool has_strings_ = false;
};

}  // namespace

int embed(const EmbedArguments& arguments) {
  if (!arguments.whole && !arguments.output.format.empty())
    fail(ErrorKind::invalid_argument, "--format is for --whole");
  Embedding embedding(arguments.name);
  // A save selects, transforms and rounds, and tells what that lost.
  const Checkpoint input = open_input(arguments.file, arguments.input.for_opening());
  SaveOptions options = save_options(request_for(input, arguments.input), arguments.output);
  if (!options.format) options.format = arguments.whole ? own_format(input) : Format::pytorch;
  SaveReport report;
  const std::vector<std::byte> bytes = to_bytes(input, options, &report);
  if (arguments.whole) {
    embedding.add_file(bytes);
  } else {
    naming_input(input, [&] {
      embedding.add_tensors(open(bytes, {.verify_checksums = false}));
      return std::string();
    });
  }
  embedding.write(arguments.output.path, arguments.output.force);
  print_remarks(report, arguments.output);
  print(fmt::format("wrote {0}.h and {0}.c\n",
                    printable(Folder::joined(arguments.output.path, arguments.name))));
  return 0;
}

}  // namespace statedict::cli
