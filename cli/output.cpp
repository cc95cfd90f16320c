#include "output.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/table.hpp"
#include "os/paths.hpp"
#include "statedict/remote.hpp"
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
       "float8_e4m3fn; to quantize, use --outtype or --quantize",
       printable(name));
}

void warn_of_underflow(const std::map<std::string, std::uint64_t>& counts, std::string_view dtype) {
  std::size_t shown = 0;
  for (const auto& [name, count] : counts) {
    if (shown++ == kMostWarnings) {
      return print_error(
          fmt::format("warning: {} more tensors underflow", counts.size() - kMostWarnings));
    }
    print_error(fmt::format("warning: {} of {} underflow {}; --keep-dtype spares a tensor",
                            count_text(count, "value"), printable(name), dtype));
  }
}

}  // namespace

SaveOptions save_options(const Request& request, const OutputArguments& arguments) {
  SaveOptions options{.top_level_key = request.selection.top_level_key,
                      .include = request.selection.include,
                      .exclude = request.selection.exclude,
                      .remap = request.selection.remap,
                      .transforms = request.transforms,
                      .keep_precision = arguments.keep_dtype,
                      .max_shard_size = arguments.max_shard_size,
                      .overwrite = arguments.force,
                      .durable = !arguments.no_sync,
                      .sequential = arguments.sequential,
                      .family = arguments.family,
                      .outtype = arguments.outtype,
                      .imatrix = path_from(arguments.imatrix)};
  if (!arguments.config_from.empty()) options.config_from = remote::store(arguments.config_from);
  if (!arguments.format.empty()) options.format = parse_format(arguments.format);
  if (!arguments.dtype.empty()) options.precision = parse_precision(arguments.dtype);
  return options;
}

void print_remarks(const SaveReport& report, const OutputArguments& arguments) {
  print_notes(report.notes);
  warn_of_underflow(report.underflowed, arguments.dtype.empty() ? "their dtype" : arguments.dtype);
}

}  // namespace statedict::cli
