// Tells a file's format by its content, and reads it. formats/table.hpp lists the formats.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "base/source.hpp"
#include "io/store.hpp"
#include "io/zip.hpp"
#include "statedict/open.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// How many of a file's first bytes tell its format.
inline constexpr std::uint64_t kHeadBytes = 1024;

/// Where a checkpoint, or one part of it, was found. Inner homes are recorded before outer ones.
struct Home {
  const Value* root;
  Folder folder;
  /// The file or index that was read. Empty if the whole folder was.
  std::string file;
  /// Whether it was opened by its folder, or has one of Hugging Face's names. Otherwise the files
  /// beside it may not be the model's.
  bool is_model_folder;
};

class ArchiveFolders;

/// What all the files of one `open` share.
struct OpenContext {
  Tree& tree;
  bool verify_checksums = true;    ///< That of `options`, unless this is a file within another.
  std::uint64_t stored_bytes = 0;  ///< Of the files opened so far.
  bool in_shard = false;  ///< The file is part of a sharded checkpoint, and must stay flat.
  OpenOptions options = {};
  std::vector<Home> homes = {};
  /// Reads the checkpoints that are several files of an archive. Without it each file is its own.
  void (*read_folders)(ArchiveFolders& archive, OpenContext& context) = nullptr;
  /// Opens the base that the options name, if they name one.
  std::function<std::optional<Checkpoint>()> open_base = {};

  /// Opens a file, and counts its size unless it lies in an archive, which was counted whole.
  SourcePtr open_file(const Folder& folder, std::string_view name);
  /// Counts bytes that are parsed although the file does not store them one for one. Throws past
  /// `Limits::inflated_bytes`.
  void count_inflated(std::uint64_t bytes);
  /// Counts the bytes of files that are decompressed whole. Throws past `Limits::expanded_bytes`.
  void count_spooled(std::uint64_t bytes);
  /// The same bytes, whose reads count as inflated for as long as this context lasts.
  SourcePtr metered(const SourcePtr& source);

  /// Counts one more archive or compressor around the file, while it lives. Throws past a few.
  class Inside {
   public:
    explicit Inside(OpenContext& context);
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside() { --context_.nesting; }

   private:
    OpenContext& context_;
  };

  bool is_remote = false;  ///< A file that was opened is.
  int nesting = 0;         ///< Of the archives around the file that is being read.
  std::uint64_t inflated_bytes = 0;
  std::uint64_t spooled_bytes = 0;
  std::shared_ptr<OpenContext*> self = {};  ///< For metered sources to tell when it is over.
};

/// Where a file lies, for the formats that have others beside it. Bytes in memory lie nowhere.
struct FilePlace {
  const Folder* folder = nullptr;
  std::string_view name = {};
};

/// Bytes of a format that is not known yet.
struct Candidate {
  const SourcePtr& source;
  std::string_view head;  ///< Up to `kHeadBytes`.
  const ZipArchive* zip;  ///< Null unless it is a zip archive.
  FilePlace place = {};
};

/// Reads one file of any format, and sets `Tree::format`. Throws, saying what the file is instead.
const Value* read_source(const SourcePtr& source, OpenContext& context, FilePlace place = {});
/// The same, but null for a file of no known format.
const Value* try_read_source(const SourcePtr& source, OpenContext& context, FilePlace place = {});

}  // namespace statedict::detail
