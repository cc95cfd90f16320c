#include "commands.hpp"
#include "hf/model_info.hpp"
#include "inspect_json.hpp"
#include "inspect_text.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

// Looking beside a file on a server would cost more requests than listing it does.
bool shows_model(const Checkpoint& checkpoint, const std::string& path) {
  const std::shared_ptr<const detail::ModelInfo>& model =
      detail::Internal::subtree(checkpoint).tree->model;
  return model && (!model->is_remote || path.find(model->file) == std::string::npos);
}

std::string listing(Inventory& inventory, const InspectArguments& arguments) {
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
  std::vector<std::string> notes;
  print(naming_input(checkpoint, [&] {
    Inventory inventory(checkpoint);
    inventory.notes = checkpoint.notes();
    if (shows_model(checkpoint, arguments.file)) inventory.find_model();
    notes = inventory.notes;
    return listing(inventory, arguments);
  }));
  if (!arguments.json) print_notes(notes);
  return 0;
}

}  // namespace statedict::cli
