#include "io/destination.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/commit_journal.hpp"
#include "io/sources.hpp"

namespace statedict::detail {

std::vector<std::string> indexed_shards(const Folder& folder, const CheckpointNames& names) {
  std::vector<std::string> shards;
  for (const std::string& index : names.indexes) {
    if (!folder.has(index)) continue;
    std::ranges::copy_if(names.shards_in(*folder.open(index)), std::back_inserter(shards),
                         names.is_shard);
  }
  std::ranges::sort(shards);
  return shards;
}

void copy_side_file(const SideFiles::File& file, Sink& sink) {
  constexpr std::uint64_t kStep = 1 << 20;
  const Source& source = *file.source;
  try {
    for (std::uint64_t at = 0; at < source.size(); at += kStep)
      sink.write_text(at, read_string(source, at, std::min(kStep, source.size() - at)));
    source.check_unchanged();
  } catch (const Error& error) {
    rethrow_in(printable(file.name), error);
  }
}

Folder Output::folder(const std::string& name) { return last_committed(Folder(store(), name)); }

}  // namespace statedict::detail
