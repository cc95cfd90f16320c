#include <fmt/core.h>

#include "commands.hpp"
#include "io/local_store.hpp"
#include "output.hpp"
#include "save/prepare.hpp"
#include "statedict/channel.hpp"
#include "statedict/remote.hpp"

namespace statedict::cli {

int publish(const PublishArguments& arguments) {
  const Checkpoint file = open_input(arguments.file, arguments.input.for_opening());
  // The steps run here, so that their notes can be shown.
  std::vector<std::string> notes;
  const Checkpoint weights = detail::prepare_save(
      detail::hold(file), save_options(request_for(file, arguments.input), arguments.output),
      notes);
  Channel::stored(remote::store(arguments.output.path), {arguments.whole_every})
      .publish(weights, arguments.version);
  print_notes(notes);
  print(fmt::format("published version {} to {}\n", arguments.version,
                    detail::shown_path(arguments.output.path)));
  return 0;
}

}  // namespace statedict::cli
