#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "formats/table.hpp"
#include "interrupt.hpp"
#include "io/local_store.hpp"
#include "os/paths.hpp"
#include "output.hpp"
#include "pipes.hpp"
#include "statedict/average.hpp"
#include "statedict/remote.hpp"
#include "steps/driver.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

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
  print_remarks(report, arguments);
  if (report.files.empty()) return;
  const std::size_t shards = report.files.size() - 1;
  print(fmt::format(
      "wrote {}{}\n", printable(path_text(report.files.back())),
      shards > 0 ? " and " + count_text(shards, report.files.back().filename() == "model_index.json"
                                                    ? "file"
                                                    : "shard")
                 : ""));
}

// `--base` serves whichever of the input and the output is a delta.
int write_output(const Checkpoint& checkpoint, SaveOptions options, const InputArguments& input,
                 const OutputArguments& arguments) {
  const auto format = options.format ? options.format : format_by_extension(arguments.path);
  if (format == Format::delta || checkpoint.format() != "delta") {
    if (std::optional<Checkpoint> base = open_base(input)) options.base = *std::move(base);
  }
  const auto work = [&] { save_and_report(checkpoint, options, arguments); };
  // A server keeps the parts of an upload until it is told to abort it.
  url_scheme(arguments.path).empty() ? work() : defer_interrupts(work);
  return 0;
}

std::vector<double> parse_weights(const std::string& text) {
  std::vector<double> weights;
  for (const std::string& word : split_at(text, ',')) {
    try {
      weights.push_back(real_number(word));
    } catch (const Error&) {
      fail(ErrorKind::invalid_argument, "--weights {}: expected numbers with commas, such as 1,3",
           printable(text));
    }
  }
  return weights;
}

}  // namespace

int convert(const ConvertArguments& arguments) {
  // The save selects, so that it can say which objects become plain data.
  const Checkpoint file = open_input(arguments.file, arguments.input.for_opening());
  return write_output(file, save_options(request_for(file, arguments.input), arguments.output),
                      arguments.input, arguments.output);
}

int average(const AverageArguments& arguments) {
  // Filters and the first remaps come before the mean, so that they can leave out what differs.
  std::vector<Checkpoint> checkpoints;
  checkpoints.reserve(arguments.files.size());
  for (const std::string& file : arguments.files)
    checkpoints.push_back(open_input(file, arguments.input.for_opening()));
  Request request = request_for(checkpoints.front(), arguments.input);
  for (Checkpoint& checkpoint : checkpoints) checkpoint = select(checkpoint, request.selection);
  request.selection = {};
  return write_output(statedict::average(checkpoints, parse_weights(arguments.weights)),
                      save_options(request, arguments.output), arguments.input, arguments.output);
}

}  // namespace statedict::cli
