#include "statedict/refit.hpp"

#include <fmt/core.h>

#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "io/local_store.hpp"
#include "os/paths.hpp"
#include "refit/graph_files.hpp"

namespace statedict::cli {

int refit(const RefitArguments& arguments) {
  using namespace detail;
  // The key need not be in both, as when one is a run's checkpoint and the other a model's folder.
  const auto weights = [&](const std::string& path) {
    InputArguments input = arguments.input;
    if (input.key && !open_input(path, input.for_opening()).contains(*input.key)) input.key.reset();
    const Checkpoint opened = open_input(path, input);
    print_notes(opened.notes());
    return opened;
  };
  const OutputArguments& output = arguments.output;
  for (const std::string& path : {output.path, arguments.recipe}) {
    if (!path.empty() && !output.force && remote::store(path)->kind_of("") != Store::Kind::absent)
      fail(ErrorKind::io, "{} exists; give --force to replace it", shown_path(path));
  }
  const RefitReport report = statedict::refit(
      StorePath(remote::store(arguments.graph)), weights(arguments.old_weights),
      weights(arguments.new_weights),
      in_its_folder(output.path, [](const std::string& url) { return remote::store(url); }),
      {arguments.keep, output.force, !output.no_sync, limits_of(arguments.input)});
  if (!arguments.recipe.empty()) {
    std::ofstream file(path_from(arguments.recipe), std::ios::binary);
    if (!(file << report.recipe).flush()) fail_errno("cannot write " + printable(arguments.recipe));
  }
  print_notes(report.notes);
  print(fmt::format("wrote {}, with new values in {}\n", shown_path(output.path),
                    count_text(report.replaced.size(), "tensor")));
  return 0;
}

}  // namespace statedict::cli
