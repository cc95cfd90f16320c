#include "commands.hpp"
#include "inspect_json.hpp"
#include "inspect_text.hpp"

namespace statedict::cli {
namespace {

std::string listing(const Checkpoint& checkpoint, const InspectArguments& arguments) {
  Inventory inventory(checkpoint);
  if (arguments.checksums) {
    ProgressBar progress("checksums");
    inventory.compute_checksums(transfer_options(arguments.input, progress));
  }
  if (arguments.stats) {
    ProgressBar progress("statistics");
    inventory.compute_statistics(transfer_options(arguments.input, progress));
  }
  if (arguments.json) return inventory_json(inventory);
  const bool fold = !arguments.all && !arguments.checksums && !arguments.stats;
  return inventory_text(inventory, {.fold = fold, .all_values = arguments.all});
}

}  // namespace

int inspect(const InspectArguments& arguments) {
  const Checkpoint checkpoint = open_input(arguments.file, arguments.input);
  print(naming_input(checkpoint, [&] { return listing(checkpoint, arguments); }));
  if (!arguments.json) print_notes(checkpoint.notes());
  return 0;
}

}  // namespace statedict::cli
