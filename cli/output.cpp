#include "output.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/table.hpp"
#include "tensor/dtype.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

// More warnings of one kind would hide the others.
constexpr std::size_t kMostWarnings = 10;

Format parse_format(std::string_view name) {
  if (name == "distributed") return Format::pytorch_distributed;
  for (const FormatRow& row : format_table()) {
    if (row.written_as && row.name == name) return *row.written_as;
  }
  fail(ErrorKind::invalid_argument, "--format {}: expected one of {}", printable(name),
       written_formats_text());
}

DType parse_precision(std::string_view name) {
  const std::optional<DType> dtype =
      name.find('.') == std::string_view::npos ? parse_dtype(name) : parse_torch_dtype(name);
  if (dtype && is_floating(*dtype)) return *dtype;
  fail(ErrorKind::invalid_argument,
       "--dtype {}: expected a floating-point type, such as float32, float16, bfloat16 or "
       "float8_e4m3fn",
       printable(name));
}

void warn(const std::map<std::string, std::uint64_t>& counts, std::string_view verb,
          std::string_view dtype) {
  std::size_t shown = 0;
  for (const auto& [name, count] : counts) {
    if (shown++ == kMostWarnings) {
      return print_error(
          fmt::format("warning: {} more tensors {}", counts.size() - kMostWarnings, verb));
    }
    print_error(fmt::format("warning: {} of {} {} {}; --keep-dtype spares a tensor",
                            count_text(count, "value"), printable(name), verb, dtype));
  }
}

}  // namespace

SaveOptions save_options(const InputArguments& input, const OutputArguments& arguments) {
  SaveOptions options{.top_level_key = input.key,
                      .include = input.include,
                      .exclude = input.exclude,
                      .remap = input.remap,
                      .transforms = make_transforms(input.transforms),
                      .keep_precision = arguments.keep_dtype,
                      .max_shard_size = arguments.max_shard_size,
                      .overwrite = arguments.force,
                      .durable = !arguments.no_sync,
                      .verify_checksums = !input.no_verify,
                      .sequential = arguments.sequential};
  if (!arguments.format.empty()) options.format = parse_format(arguments.format);
  if (!arguments.dtype.empty()) options.precision = parse_precision(arguments.dtype);
  for (const std::string& item : arguments.metadata) {
    const std::size_t equals = item.find('=');
    if (equals == std::string::npos) {
      fail(ErrorKind::invalid_argument, "--metadata {}: expected KEY=TEXT", printable(item));
    }
    options.metadata[item.substr(0, equals)] = item.substr(equals + 1);
  }
  return options;
}

void print_remarks(const SaveReport& report, const OutputArguments& arguments) {
  print_notes(report.notes);
  warn(report.overflowed, "overflow", arguments.dtype);
  warn(report.underflowed, "underflow", arguments.dtype);
}

}  // namespace statedict::cli
