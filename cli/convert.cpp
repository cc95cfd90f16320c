
#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "formats/table.hpp"
#include "statedict/save.hpp"
#include "tensor/dtype.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

// More warnings of one kind would hide the others.
constexpr std::size_t kMostWarnings = 10;

Format parse_format(std::string_view name) {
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

SaveOptions save_options(const ConvertArguments& arguments) {
  const InputArguments& input = arguments.input;
  SaveOptions options{.top_level_key = input.key,
                      .include = input.include,
                      .exclude = input.exclude,
                      .remap = input.remap,
                      .keep_precision = arguments.keep_dtype,
                      .max_shard_size = arguments.max_shard_size,
                      .overwrite = arguments.force,
                      .durable = !arguments.no_sync,
                      .verify_checksums = !input.no_verify};
  if (!arguments.format.empty()) options.format = parse_format(arguments.format);
  if (!arguments.dtype.empty()) options.precision = parse_precision(arguments.dtype);
  for (const auto& [pattern, type] : arguments.quantize)
    options.transforms.push_back(transform::quantize(pattern, type));
  for (const std::string& item : arguments.metadata) {
    const std::size_t equals = item.find('=');
    if (equals == std::string::npos) {
      fail(ErrorKind::invalid_argument, "--metadata {}: expected KEY=TEXT", printable(item));
    }
    options.metadata[item.substr(0, equals)] = item.substr(equals + 1);
  }
  return options;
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

int convert(const ConvertArguments& arguments) {
  SaveOptions options = save_options(arguments);
  // The save selects, so that it can say which objects become plain data.
  const Checkpoint checkpoint = open_input(arguments.file, arguments.input.for_opening());
  SaveReport report;
  {
    ProgressBar progress("converting");
    options.progress = progress.callback();
    report = save(arguments.output, checkpoint, options);
  }
  print_notes(report.notes);
  warn(report.overflowed, "overflow", arguments.dtype);
  warn(report.underflowed, "underflow", arguments.dtype);
  const std::size_t shards = report.files.size() - 1;
  print(fmt::format("wrote {}{}\n", printable(report.files.back().native()),
                    shards > 0 ? " and " + count_text(shards, "shard") : ""));
  return 0;
}

}  // namespace statedict::cli
