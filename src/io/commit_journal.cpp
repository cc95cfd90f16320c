#include "io/commit_journal.hpp"

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

using Side = CommitJournal::Side;

// Each field ends with a zero: these two lie around the id, the conversion, and three fields for
// the decider and for each change.
constexpr std::string_view kFirstField = "statedict commit 1\n";
constexpr std::string_view kLastField = "/end";

std::uint32_t text_crc(std::string_view text, std::uint32_t crc = 0) {
  return crc32_of(std::as_bytes(std::span(text)), crc);
}

// One side of an unfinished commit. It stays right while a later save settles the folder.
class JournalView final : public StoreView {
 public:
  JournalView(Folder folder, CommitJournal journal)
      : folder_(std::move(folder)), journal_(std::move(journal)), side_(journal_.side_in(folder_)) {
    for (std::size_t i = 0; i < journal_.changes.size(); ++i)
      positions_[journal_.changes[i].name] = i;
  }

  Kind kind_of(const std::string& name) override {
    const auto found = positions_.find(name);
    if (found == positions_.end()) return folder_.kind_of(name);
    return stamp(found->second).empty() ? Kind::absent : Kind::file;
  }

  SourcePtr open(const std::string& name) override {
    if (positions_.contains(name) && kind_of(name) == Kind::absent) fail_no_such_file();
    return folder_.open(place_of(name));
  }

  std::vector<std::string> list(const std::string& folder) override {
    const std::vector<std::string> present = folder_.folder(folder).list();
    std::set<std::string> names(present.begin(), present.end());
    for (const auto& [name, position] : positions_) {
      if (folder_name(name) != folder) continue;
      names.erase(std::string(file_name(name)));
      if (!stamp(position).empty()) names.emplace(file_name(name));
    }
    return {names.begin(), names.end()};
  }

  bool is_being_replaced(const std::string& name) override {
    return folder_.is_being_replaced(name);
  }
  [[nodiscard]] bool may_have_journal() const override { return false; }
  [[nodiscard]] std::string location(const std::string& name) const override {
    return folder_.location(name);
  }
  std::string identity(const std::string& name) override {
    return folder_.identity(place_of(name));
  }

 private:
  [[nodiscard]] const std::string& stamp(std::size_t position) const {
    return journal_.changes[position].on(side_);
  }

  [[nodiscard]] std::string place_of(const std::string& name) const {
    const auto found = positions_.find(name);
    if (found == positions_.end() || stamp(found->second).empty()) return name;
    const std::string spare = journal_.spare(found->second, side_);
    return stamp_of(folder_, spare) == stamp(found->second) ? spare : name;
  }

  Folder folder_;
  CommitJournal journal_;
  Side side_;
  std::map<std::string, std::size_t> positions_;
};

}  // namespace

// Both formats of a model's weights have their tensors' checksums at one end.
std::string stamp_of(const Source& file) {
  const std::uint64_t part = std::min<std::uint64_t>(file.size(), 64 << 10);
  const std::uint32_t head = text_crc(read_string(file, 0, part));
  return fmt::format("{}:{:08x}", file.size(),
                     text_crc(read_string(file, file.size() - part, part), head));
}

std::string stamp_of(const Folder& folder, const std::string& name) {
  if (folder.kind_of(name) != FileKind::file) return {};
  try {
    return stamp_of(*folder.open(name));
  } catch (const Error& error) {
    if (error.is_no_such_file()) return "a broken link";
    rethrow_in(printable(name), error);
  }
}

CommitJournal CommitJournal::begin(std::string_view conversion) {
  std::random_device random;
  return {fmt::format("{:08x}", random()),
          conversion.empty() ? "" : fmt::format("{:08x}", text_crc(conversion))};
}

std::optional<CommitJournal> CommitJournal::read(const Folder& folder, const std::string& name) {
  constexpr std::uint64_t kLongest = std::uint64_t{16} << 20;
  if (!folder.has(name)) return std::nullopt;
  const SourcePtr file = folder.open(name);
  if (file->size() > kLongest) fail(ErrorKind::corrupt, "{} is too long for a journal", name);
  const std::string text = read_string(*file, 0, file->size());
  std::vector<std::string_view> fields;
  for (std::size_t at = 0, end = 0; (end = text.find('\0', at)) != std::string::npos; at = end + 1)
    fields.push_back(std::string_view(text).substr(at, end - at));
  if (fields.empty() || fields.back() != kLastField) return std::nullopt;
  if (fields.size() < 7 || fields.size() % 3 != 1 || fields[0] != kFirstField ||
      fields[1].find_first_not_of("0123456789abcdef") != std::string_view::npos) {
    fail(ErrorKind::corrupt, "{}, the journal of an interrupted save, is damaged", name);
  }
  CommitJournal journal{std::string(fields[1]), std::string(fields[2])};
  for (std::size_t i = 3; i + 1 < fields.size(); i += 3) {
    Change& change = i == 3 ? journal.decider : journal.changes.emplace_back();
    change = {std::string(fields[i]), std::string(fields[i + 1]), std::string(fields[i + 2])};
    if ((i != 3 || !change.name.empty()) && !is_within_folder(change.name))
      fail(ErrorKind::corrupt, "{} names a file outside its folder", name);
  }
  return journal;
}

std::string CommitJournal::text() const {
  std::string text;
  const auto add = [&](std::initializer_list<std::string_view> fields) {
    for (const std::string_view field : fields) (text += field) += '\0';
  };
  add({kFirstField, id, conversion, decider.name, decider.before, decider.after});
  for (const Change& change : changes) add({change.name, change.before, change.after});
  add({kLastField});
  return text;
}

std::string CommitJournal::spare(std::size_t change, Side side) const {
  return Folder::joined(
      folder_name(changes[change].name),
      fmt::format("{}-{}-{}.{}", kCommitJournal, id, change, side == Side::before ? "old" : "new"));
}

Side CommitJournal::side_in(const Folder& folder) const {
  for (const Change& change : changes) {
    const std::string now = stamp_of(folder, change.name);
    if (now.empty() || now == change.before || now == change.after) continue;
    fail(ErrorKind::corrupt,
         "a save to the folder was interrupted, and {} has been replaced since; if the folder's "
         "files now belong together, remove its hidden {}* files",
         printable(change.name), kCommitJournal);
  }
  const bool has_switched =
      !decider.name.empty() && stamp_of(folder, decider.name) != decider.before;
  return has_switched ? Side::after : Side::before;
}

Folder last_committed(const Folder& folder) {
  std::optional<CommitJournal> journal =
      folder.may_have_journal() ? CommitJournal::read(folder) : std::nullopt;
  if (!journal) return folder;
  return folder.seen_through(std::make_shared<JournalView>(folder, *std::move(journal)));
}

void FolderEditor::settle(const CommitJournal& journal, Side side) {
  // All that is wrong goes before anything comes, so that other readers never find a mixture.
  const Folder folder = look();
  std::vector<std::size_t> waiting;
  for (std::size_t i = 0; i < journal.changes.size(); ++i) {
    const std::string& wanted = journal.changes[i].on(side);
    const bool waits = !wanted.empty() && stamp_of(folder, journal.spare(i, side)) == wanted;
    if (waits) waiting.push_back(i);
    if (waits || wanted.empty()) remove(journal.changes[i].name);
  }
  for (auto i = waiting.rbegin(); i != waiting.rend(); ++i)
    move(journal.spare(*i, side), journal.changes[*i].name);
  flush(journal);
  remove_spares(journal);
  remove(kCommitJournal);
}

void FolderEditor::remove_spares(const CommitJournal& journal) {
  for (std::size_t i = 0; i < journal.changes.size(); ++i) {
    const CommitJournal::Change& change = journal.changes[i];
    if (!change.before.empty()) remove(journal.spare(i, Side::before));
    if (!change.after.empty() && !journal.decider.name.empty())
      remove(journal.spare(i, Side::after));
  }
}

}  // namespace statedict::detail
