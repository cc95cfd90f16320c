
#include "base/fail.hpp"

#include <cstdlib>
#include "base/text.hpp"
#include "commands.hpp"
#include "formats/table.hpp"
#include "interrupt.hpp"
#include "io/local_store.hpp"
#include "pipes.hpp"
#include "statedict/average.hpp"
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
       "float8_e4m3fn",
       printable(name));
}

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

void save_and_report(const Checkpoint& checkpoint, SaveOptions options,
                     const OutputArguments& arguments) {
  SaveReport report;
  {
    ProgressBar progress("converting");
    options.progress = [draw = progress.callback()](std::uint64_t done, std::uint64_t total) {
      throw_if_interrupted();
      if (draw) draw(done, total);
    };
    report = is_pipe(arguments.path) ? save_to_pipe(arguments.path, checkpoint, options)
                                     : remote::save(arguments.path, checkpoint, options);
  }
  print_notes(report.notes);
  warn(report.overflowed, "overflow", arguments.dtype);
  warn(report.underflowed, "underflow", arguments.dtype);
  if (report.files.empty()) return;
  const std::size_t shards = report.files.size() - 1;
  print(fmt::format("wrote {}{}\n", printable(report.files.back().native()),
                    shards > 0 ? " and " + count_text(shards, "shard") : ""));
}

int write_output(const Checkpoint& checkpoint, const SaveOptions& options,
                 const OutputArguments& arguments) {
  const auto work = [&] { save_and_report(checkpoint, options, arguments); };
  // A server keeps the parts of an upload until it is told to abort it.
  url_scheme(arguments.path).empty() ? work() : defer_interrupts(work);
  return 0;
}

std::vector<double> parse_weights(const std::string& text) {
  std::vector<double> weights;
  for (const std::string& word : split_at(text, ',')) {
    char* end = nullptr;
    weights.push_back(std::strtod(word.c_str(), &end));
    if (word.empty() || *end != '\0')
      fail(ErrorKind::invalid_argument, "--weights {}: expected numbers with commas, such as 1,3",
           printable(text));
  }
  return weights;
}

}  // namespace

int convert(const ConvertArguments& arguments) {
  const SaveOptions options = save_options(arguments.input, arguments.output);
  // The save selects, so that it can say which objects become plain data.
  return write_output(open_input(arguments.file, arguments.input.for_opening()), options,
                      arguments.output);
}

int average(const AverageArguments& arguments) {
  // Filters come before the average, so that they can leave out what differs, and transforms after.
  InputArguments before = arguments.input;
  InputArguments after = before.for_opening();
  std::swap(before.transforms, after.transforms);
  std::vector<Checkpoint> checkpoints;
  checkpoints.reserve(arguments.files.size());
  for (const std::string& file : arguments.files) checkpoints.push_back(open_input(file, before));
  return write_output(statedict::average(checkpoints, parse_weights(arguments.weights)),
                      save_options(after, arguments.output), arguments.output);
}

}  // namespace statedict::cli
