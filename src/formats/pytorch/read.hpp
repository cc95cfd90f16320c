// Reads the containers that PyTorch puts a pickle and its storages in.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

/// A zip archive of `FOLDER/data.pkl` and `FOLDER/data/KEY`: the default since PyTorch 1.6. With
/// `FOLDER/constants.pkl` it is TorchScript.
const Value* read_pytorch_zip(const Candidate& file, OpenContext& context);

/// The files of such an archive, unpacked. Null unless `folder` has them.
const Value* read_pytorch_folder(const Folder& folder, OpenContext& context);

/// A `.pt2` file of `torch.export.save`. Null for any other zip archive.
const Value* read_exported(const Candidate& file, OpenContext& context);
bool is_exported(const ZipArchive& zip);

bool is_pytorch_legacy(std::string_view head);

/// Five pickles in a row, and then the storages.
const Value* read_pytorch_legacy(const Candidate& file, OpenContext& context);

/// A tar archive of `storages`, `tensors` and `pickle`, as PyTorch 0.1 wrote.
const Value* read_pytorch_tar(const Candidate& file, OpenContext& context);

bool is_pickle(std::string_view head);

/// What `pickle.dump` writes.
const Value* read_pickle(const Candidate& file, OpenContext& context);

/// A pickle that has no storages outside itself. What follows it gets a note.
const Value* read_bare_pickle(const SourcePtr& source, std::uint64_t offset, Tree& tree);

}  // namespace statedict::detail
