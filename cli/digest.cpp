#include "formats/delta/digest.hpp"

#include <fmt/core.h>

#include "commands.hpp"
#include "io/local_store.hpp"

namespace statedict::cli {

int digest(const DigestArguments& arguments) {
  int status = 0;
  for (const std::string& path : arguments.files) {
    try {
      const Checkpoint file = open_input(path, arguments.input);
      const std::string digits = naming_input(file, [&] {
        ProgressBar progress("reading");
        return detail::digest_of(file, transfer_options(arguments.input, progress));
      });
      print(fmt::format("{}  {}\n", digits, detail::shown_path(path)));
      print_notes(file.notes());
    } catch (const Error& error) {
      print_error(error.what());
      status = kErrorStatus;
    }
  }
  return status;
}

}  // namespace statedict::cli
