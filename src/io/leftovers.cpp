#include "io/leftovers.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/local_store.hpp"
#include "os/atomic_file.hpp"
#include "os/locks.hpp"
#include "os/paths.hpp"

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHiddenEnd = ".tmp";
constexpr std::string_view kJournalStart = "statedict journal\n";

// Each name in a journal ends with a zero. A claim that is a lone file lists none.
std::vector<std::string> journal_in(const File& claim) {
  constexpr std::uint64_t kLongestJournal = std::uint64_t{64} << 20;
  const auto first_bytes = [&](std::uint64_t count) {
    std::string text(std::min(claim.status().size, count), '\0');
    claim.read(0, std::as_writable_bytes(std::span(text)));
    return text;
  };
  if (first_bytes(kJournalStart.size()) != kJournalStart) return {};
  const std::string text = first_bytes(kLongestJournal);
  std::vector<std::string> shards;
  for (std::size_t at = kJournalStart.size(), end = 0;
       (end = text.find('\0', at)) != std::string::npos; at = end + 1) {
    shards.push_back(text.substr(at, end - at));
  }
  return shards;
}

void remove_unindexed(const std::vector<std::string>& shards, const fs::path& folder,
                      const CheckpointNames& names) {
  if (shards.empty()) return;
  const std::vector<std::string> needed = indexed_shards(local_folder(folder), names);
  for (const std::string& shard : shards) {
    if (names.is_shard(shard) && !std::ranges::binary_search(needed, shard)) {
      remove_file(folder / path_from(shard));
    }
  }
}

}  // namespace

fs::path claim_name(const fs::path& file, unsigned number) {
  return file.parent_path() /
         fmt::format("{}-{}{}", hidden_stem(path_text(file.filename())), number, kHiddenEnd);
}

fs::path name_under_claim(const fs::path& claim, std::size_t number) {
  return path_from(fmt::format("{}-{}{}", without_extension(path_text(claim)), number, kHiddenEnd));
}

std::string journal_text(std::span<const std::string> shards) {
  std::string text(kJournalStart);
  for (const std::string& shard : shards) (text += shard) += '\0';
  return text;
}

bool may_have_leftovers(const fs::path& file) {
  // A higher claim was taken beside this many other saves. Any later sweep finds it too.
  constexpr unsigned kUsualClaims = 4;
  for (unsigned number = 0; number < kUsualClaims; ++number) {
    if (name_exists(claim_name(file, number))) return true;
  }
  return false;
}

void remove_leftovers(const fs::path& folder, const CheckpointNames& names) {
  const std::string stem = hidden_stem(names.file) + '-';
  try {
    for (const std::string& name : LocalStore(folder).list("")) {
      if (!name.starts_with(stem) || !name.ends_with(kHiddenEnd)) continue;
      if (!parse_index(without_extension(name).substr(stem.size()))) continue;
      const File claim = open_if_abandoned(folder / path_from(name));
      if (!claim.is_open()) continue;
      remove_unindexed(journal_in(claim), folder, names);
      // Listed only now, since the save may have been alive when the folder was listed above.
      const std::string under = std::string(without_extension(name)) + '-';
      for (const std::string& other : LocalStore(folder).list("")) {
        if (other.starts_with(under) && other.ends_with(kHiddenEnd))
          remove_file(folder / path_from(other));
      }
      remove_file(folder / path_from(name));
    }
  } catch (const Error&) {
    return;  // Litter that cannot be read stays, and must not keep this save from being made.
  }
}

void remove_lone_leftovers(const fs::path& folder, std::vector<std::string> listing) {
  const std::string any_stem = hidden_stem({}) + '-';
  std::erase_if(listing, [&](const std::string& name) {
    return !name.starts_with(".statedict-") || !name.ends_with(kHiddenEnd) ||
           name.size() <= any_stem.size() + kHiddenEnd.size();
  });
  std::ranges::sort(listing);
  for (const std::string& name : listing) {
    if (!parse_index(without_extension(name).substr(any_stem.size()))) continue;
    const std::string under = std::string(without_extension(name)) + '-';
    if (std::ranges::lower_bound(listing, under)->starts_with(under)) continue;
    const File claim = open_if_abandoned(folder / path_from(name));
    if (claim.is_open() && journal_in(claim).empty()) remove_file(folder / path_from(name));
  }
}

}  // namespace statedict::detail
