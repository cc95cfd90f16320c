// The one table of formats: how each is detected, read and written, and what its files are called.
// A new format is its functions, and a row in table.cpp.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "formats/detect.hpp"
#include "formats/write.hpp"

namespace statedict::detail {

struct Extension {
  std::string_view text;
  /// In a folder, a file with it may be the model.
  bool names_model = false;
  /// Nothing else has it, so a file with it that is no checkpoint is damaged.
  bool is_exclusive = false;
  /// Such a file is made from a model, and may lie beside it under the same stem.
  bool is_export = false;
};

struct FormatRow {
  std::string_view name;
  /// Whether a file that starts like that may have the format. Null for a format of folders.
  bool (*detect)(std::string_view head) = nullptr;
  /// Adds the file's values to the tree and returns their root, or returns null if the format is
  /// another after all. Errors leave naming the file to the caller.
  const Value* (*read)(const Candidate& file, OpenContext& context) = nullptr;
  /// The same for a format that is a whole folder.
  const Value* (*read_folder)(const Folder& folder, OpenContext& context) = nullptr;

  /// For the formats that are written. write.cpp names their writers, which a program that only
  /// reads then does not link.
  std::optional<Format> written_as = {};
  std::span<const Extension> extensions = {};
  bool can_be_sharded = false;
};

/// In the order in which a file is tried.
std::span<const FormatRow> format_table();

/// Whether a file that starts like that may have one of the formats.
bool has_known_start(std::string_view head);

/// Throws `ErrorKind::invalid_argument` for a number that is no format.
const FormatRow& row_of(Format format);

/// The format that a file of that name is written in, whatever the case of its letters.
std::optional<Format> format_by_extension(std::string_view name);

/// Whether the name ends in an extension of which `property` holds.
bool has_extension(std::string_view name, bool Extension::*property);

/// ".safetensors, .pt, ..." and "safetensors, pytorch, ...", for messages.
std::string written_extensions_text();
std::string written_formats_text();

}  // namespace statedict::detail
