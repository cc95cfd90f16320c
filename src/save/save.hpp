// A save for the features that are built on one.
#pragma once

#include "formats/write.hpp"
#include "io/stream_output.hpp"
#include "save/prepare.hpp"

namespace statedict::detail {

/// What the library's own features add to a save.
struct SaveExtras {
  /// For a model that is a copy, and has lost the types by which the options may select.
  std::vector<Owners> owners = {};
  const char* mark = nullptr;  ///< See `LayoutOptions`.
};

SaveReport save(const std::filesystem::path& path, const Field& model, const SaveOptions& options,
                const SaveExtras& extras);

/// The same in any store. Errors leave naming the file to the caller.
SaveReport save_in(Output& output, const std::string& name, const Field& model,
                   const SaveOptions& options, const SaveExtras& extras = {});

/// Without a format, the extension of `name` tells it, and otherwise it is PyTorch's.
SaveReport save_to_stream(WriteBytes write, const std::string& name, const Field& model,
                          SaveOptions options);

/// What the format keeps of the metadata. It adds a note for the rest, and for lost blocks.
LayoutOptions layout_options(Format format, const Checkpoint& plain, const SaveOptions& options,
                             std::vector<std::string>& notes);

}  // namespace statedict::detail
