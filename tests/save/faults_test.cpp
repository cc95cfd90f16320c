// Whatever goes wrong, the path holds the whole old checkpoint or the whole new one. This program
// replaces the system calls that a save makes, to make each one in turn the last or a failing one.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <set>
#include <thread>

#include "formats/write_files.hpp"
#include "io/local_destination.hpp"
#include "io/sources.hpp"
#include "save/versions.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace {

enum class Fault { none, kill, no_room, short_writes, no_links };
Fault fault = Fault::none;
std::atomic<int> calls_left = 0;
std::atomic<int> syncs = 0;

// Whether this call fails.
bool strikes() {
  if ((fault != Fault::kill && fault != Fault::no_room) || calls_left-- != 0) return false;
  if (fault == Fault::kill) raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

extern "C" {

ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  if (fault == Fault::short_writes) {
    errno = EINTR;
    if (calls_left++ % 3 == 0) return -1;
    count = std::min<size_t>(count, 7);
  }
  return strikes() ? -1 : syscall(SYS_pwrite64, file, bytes, count, offset);
}

// No test cuts the power, so none need wait for the disk.
int fsync(int /*file*/) {
  ++syncs;
  return strikes() ? -1 : 0;
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  return strikes() ? -1
                   : static_cast<int>(syscall(SYS_linkat, from_folder, from, to_folder, to, flags));
}

int unlink(const char* name) noexcept {
  if (fault == Fault::kill) strikes();
  return static_cast<int>(syscall(SYS_unlinkat, AT_FDCWD, name, 0));
}

int link(const char* from, const char* to) noexcept {
  errno = EPERM;
  return fault == Fault::no_links ? -1 : linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to,
              unsigned flags) noexcept {
  return strikes()
             ? -1
             : static_cast<int>(syscall(SYS_renameat2, from_folder, from, to_folder, to, flags));
}

int rename(const char* from, const char* to) noexcept {
  return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}

}  // extern "C"

namespace statedict::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

struct Change {
  const char* name;
  std::uint64_t old_shard_size;
  std::uint64_t new_shard_size;
};

constexpr std::array<Change, 9> kChanges = {{{"model.pt", 0, 0},
                                             {"model.safetensors", 0, 0},
                                             {"model.safetensors", 16, 16},
                                             {"model.bin", 16, 16},
                                             {"model.pt", 16, 0},
                                             {"model.pt", 0, 16},
                                             {"model.safetensors", 16, 32},
                                             {"model.safetensors", 0, 16},
                                             {"model.safetensors", 16, 0}}};

// Saves in a child process, whose `call`th system call is struck. Returns its wait status.
int struck_save(const fs::path& path, const Change& change, Fault kind, int call) {
  const pid_t child = fork();
  if (child == 0) {
    fault = kind;
    calls_left = call;
    try {
      save(path, version(2), {.max_shard_size = change.new_shard_size});
    } catch (const Error& error) {
      _exit(error.kind() == ErrorKind::io ? 1 : 3);
    }
    _exit(calls_left >= 0 ? 0 : 2);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

void expect_next_save_to_clean_up(const TempFolder& folder, const char* name,
                                  std::uint64_t shard_size) {
  const TempFolder fresh;
  for (const TempFolder* each : {&folder, &fresh}) {
    save(*each / name, version(3), {.max_shard_size = shard_size, .durable = false});
  }
  EXPECT_EQ(names_in(folder), names_in(fresh));
  EXPECT_EQ(version_at(folder.path()), 3);
}

void strike_each_call(Fault kind) {
  for (const Change& change : kChanges) {
    std::set<int> seen;
    int littered = 0;
    for (int call = 0, status = -1; status != 0; ++call) {
      SCOPED_TRACE(testing::Message() << change.name << " " << change.old_shard_size << " to "
                                      << change.new_shard_size << ", call " << call);
      const TempFolder folder;
      const fs::path path = folder / change.name;
      save(path, version(1), {.max_shard_size = change.old_shard_size, .durable = false});
      const std::set<std::string> before = names_in(folder);
      status = struck_save(path, change, kind, call);
      ASSERT_TRUE(WIFSIGNALED(status) ? kind == Fault::kill : WEXITSTATUS(status) < 3);
      const int found = version_at(path);
      // A save that returned must have taken effect.
      ASSERT_THAT(found, WIFEXITED(status) && WEXITSTATUS(status) != 1
                             ? testing::AnyOfArray({2})
                             : testing::AnyOfArray({1, 2}));
      seen.insert(found);
      littered += found == 1 && names_in(folder) != before ? 1 : 0;
      EXPECT_EQ(version_at(folder.path()), found);
      expect_next_save_to_clean_up(folder, change.name, call % 2 == 0 ? 0 : 32);
    }
    EXPECT_THAT(seen, ElementsAre(1, 2));
    // A single file leaves litter only if it is killed between being named and being renamed.
    if (change.new_shard_size == 0) {
      EXPECT_LE(littered, kind == Fault::kill ? 1 : 0);
    }
  }
}

TEST(Faults, AKillAtAnyCall) { strike_each_call(Fault::kill); }
TEST(Faults, NoRoomAtAnyCall) { strike_each_call(Fault::no_room); }

// A model's folder, in which the config, the tokenizer and the weights all tell their version.
struct Conversion {
  std::uint64_t old_shard_size;
  std::uint64_t new_shard_size;
  bool sequential;
};

void save_model(const fs::path& folder, int number, std::uint64_t shard_size, bool sequential,
                const std::string& in_place = {}) {
  const auto text = std::make_shared<std::string>(R"({"v": )" + std::to_string(number) + '}');
  const detail::SourcePtr side = detail::memory_source({text, text->data()}, text->size(), "");
  const detail::SideFiles files{{{"config.json", side},
                                 {"tokenizer/vocab.txt", side},
                                 {"only" + std::to_string(number) + ".txt", side}},
                                {"only" + std::to_string(number - 1) + ".txt"},
                                in_place};
  const Checkpoint weights = open(to_bytes(version(static_cast<float>(number))));
  const std::string file = "model.safetensors";
  const std::vector<detail::Shard> shards =
      detail::lay_out_shards(Format::safetensors, weights, {}, shard_size > 0 ? shard_size : 999);
  const auto destination = detail::LocalOutput().destination(
      folder.string(), detail::checkpoint_names(file),
      {.shards = detail::shard_names(file, shards.size()), .sequential = sequential});
  detail::write_files(*destination, file, shards, {}, {}, files);
}

// The versions of the side files that `folder` has.
std::multiset<int> side_versions(const detail::Folder& folder) {
  std::multiset<int> versions;
  for (const char* name : {"config.json", "tokenizer/vocab.txt", "only1.txt", "only2.txt"}) {
    if (folder.has(name)) versions.insert(std::stoi(detail::read_string(*folder.open(name), 6, 1)));
  }
  return versions;
}

int expect_one_whole_model(const fs::path& folder) {
  const int found = version_at(folder / "model.safetensors");
  EXPECT_EQ(version_at(folder), found);
  EXPECT_THAT(side_versions(detail::LocalOutput().folder(folder.string())),
              ElementsAre(found, found, found));
  // Another program knows no journal. It must miss the weights or the config, or else be right.
  const detail::Folder bare = detail::local_folder(folder);
  if (bare.has("config.json") &&
      (bare.has("model.safetensors") || bare.has("model.safetensors.index.json"))) {
    const TempFolder copy;
    fs::copy(folder, copy.path());
    fs::remove(copy / ".statedict-commit");
    EXPECT_THAT(side_versions(bare), testing::Each(version_at(copy / "model.safetensors")));
  }
  return found;
}

// Converts version n into n + 1 in place, in a child whose `call`th system call is struck.
int struck_conversion(const fs::path& folder, const Conversion& conversion, Fault kind, int call) {
  const int next = version_at(folder) + 1;
  const pid_t child = fork();
  if (child == 0) {
    fault = kind;
    calls_left = call;
    try {
      save_model(folder, next, conversion.new_shard_size, conversion.sequential, "add one");
    } catch (const Error&) {
      _exit(1);
    }
    _exit(calls_left >= 0 ? 0 : 2);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

void strike_each_call_of_a_joint_commit(Fault kind) {
  for (const Conversion conversion : std::initializer_list<Conversion>{{0, 0, false},
                                                                       {32, 32, false},
                                                                       {0, 32, false},
                                                                       {32, 0, false},
                                                                       {0, 0, true},
                                                                       {32, 32, true},
                                                                       {0, 32, true},
                                                                       {32, 0, true}}) {
    std::set<int> seen;
    for (int call = 0, status = -1; status != 0; ++call) {
      SCOPED_TRACE(testing::Message()
                   << conversion.old_shard_size << " to " << conversion.new_shard_size
                   << ", sequential " << conversion.sequential << ", call " << call);
      const TempFolder folder;
      save_model(folder.path(), 1, conversion.old_shard_size, false);
      status = struck_conversion(folder.path(), conversion, kind, call);
      const int found = expect_one_whole_model(folder.path());
      seen.insert(found);
      if (WIFEXITED(status) && WEXITSTATUS(status) != 1) {
        ASSERT_EQ(found, 2);
        continue;
      }
      if (WIFEXITED(status) && !conversion.sequential) {
        ASSERT_EQ(found, 1);
      }
      // The repetition may be struck too, while it undoes the first.
      const int again = struck_conversion(folder.path(), conversion, kind, call % 11);
      expect_one_whole_model(folder.path());
      if (!WIFEXITED(again) || WEXITSTATUS(again) == 1) {
        ASSERT_EQ(struck_conversion(folder.path(), conversion, Fault::none, 0), 0);
      }
      ASSERT_EQ(expect_one_whole_model(folder.path()), 2);
      if (conversion.sequential) continue;
      ASSERT_EQ(names_in(folder).size(), conversion.new_shard_size > 0 ? 6 : 4)
          << testing::PrintToString(names_in(folder));
    }
    EXPECT_THAT(seen, ElementsAre(1, 2));
  }
}

TEST(Faults, AKillAtAnyCallOfAJointCommit) { strike_each_call_of_a_joint_commit(Fault::kill); }
TEST(Faults, NoRoomAtAnyCallOfAJointCommit) { strike_each_call_of_a_joint_commit(Fault::no_room); }

TEST(Faults, AReaderBesideJointCommitsGetsOneVersion) {
  const TempFolder folder;
  save_model(folder.path(), 1, 32, false);
  std::atomic<bool> is_done = false;
  std::thread saver([&] {
    for (int number = 2; number < 40; ++number)
      save_model(folder.path(), number, number % 3 == 0 ? 0 : 32, false);
    is_done = true;
  });
  for (int turn = 0; !is_done; ++turn)
    EXPECT_NO_THROW(
        EXPECT_GT(version_at(turn % 2 == 0 ? folder.path() : folder / "model.safetensors"), 0));
  saver.join();
}

TEST(Faults, AJournalNeverHidesALaterSave) {
  for (const bool is_ours : {true, false}) {
    const TempFolder folder;
    save_model(folder.path(), 1, 0, false);
    for (int call = 0; fs::exists(folder / "model.safetensors"); ++call)
      ASSERT_NE(struck_conversion(folder.path(), {}, Fault::kill, call), 0);
    if (is_ours) {
      save(folder / "model.safetensors", version(7));
      EXPECT_EQ(version_at(folder.path()), 7);
    } else {
      write_file(folder / "model.safetensors", to_bytes(version(7)));
      EXPECT_ERROR(open(folder.path()), corrupt, "interrupted", ".statedict-commit*");
    }
  }
}

TEST(Faults, TheNextSaveRemovesHundredsOfHiddenShards) {
  const TempFolder folder;
  const pid_t child = fork();
  if (child == 0) {
    const auto kill = [](std::uint64_t done, std::uint64_t total) {
      if (done > total * 3 / 4) raise(SIGKILL);
    };
    save(folder / "model.pt", std::vector<Tensor>(300, iota({1})),
         {.max_shard_size = 4, .durable = false, .progress = kill});
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  EXPECT_GT(names_in(folder).size(), 90);
  expect_next_save_to_clean_up(folder, "model.pt", 0);
}

TEST(Faults, ShortAndInterruptedWrites) {
  const TempFolder folder;
  fault = Fault::short_writes;
  save(folder / "net.pt", version(1));
  fault = Fault::none;
  EXPECT_EQ(read_file(folder / "net.pt"), to_bytes(version(1)));
}

TEST(Faults, AnExceptionLeavesTheOldFilesAndNoLitter) {
  for (const Change& change : kChanges) {
    const TempFolder folder;
    save(folder / change.name, version(1), {.max_shard_size = change.old_shard_size});
    const std::set<std::string> before = names_in(folder);
    const auto cancel = [](std::uint64_t done, std::uint64_t total) {
      if (done == total) throw std::logic_error("cancelled");
    };
    EXPECT_THROW(save(folder / change.name, version(2),
                      {.max_shard_size = change.new_shard_size, .progress = cancel}),
                 std::logic_error);
    EXPECT_ERROR(save(folder / change.name, version(2),
                      {.max_shard_size = change.new_shard_size, .overwrite = false}),
                 io, "exists", "--force");
    EXPECT_EQ(names_in(folder), before);
    EXPECT_EQ(version_at(folder / change.name), 1);
  }
}

TEST(Faults, ANewSaveLeavesOnlyItsOwnFilesAndOtherPeoples) {
  for (const Change& change : kChanges) {
    const TempFolder folder;
    const TempFolder fresh;
    for (const TempFolder* each : {&folder, &fresh}) write_file(*each / "model-notes.txt", "mine");
    save(folder / change.name, version(1), {.max_shard_size = change.old_shard_size});
    // The source is what is being replaced.
    save(folder / change.name, open(folder / change.name),
         {.max_shard_size = change.new_shard_size});
    save(fresh / change.name, version(1), {.max_shard_size = change.new_shard_size});
    ASSERT_EQ(names_in(folder), names_in(fresh));
    for (const std::string& name : names_in(fresh))
      EXPECT_EQ(read_file(folder / name), read_file(fresh / name));
  }
}

TEST(Faults, ShardsWithoutHardLinksOrManyDescriptors) {
  const TempFolder folder;
  save(folder.path(), version(1), {.max_shard_size = 16});
  fault = Fault::no_links;
  save(folder.path(), version(2), {.max_shard_size = 16});
  fault = Fault::none;
  EXPECT_EQ(version_at(folder.path()), 2);
  EXPECT_EQ(names_in(folder).size(), 4);

  rlimit old{};
  getrlimit(RLIMIT_NOFILE, &old);
  const rlimit few{256, old.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  save(folder.path(), std::vector<Tensor>(400, iota({1})), {.max_shard_size = 4, .durable = false});
  EXPECT_EQ(open(folder.path()).entries().size(), 400);
  setrlimit(RLIMIT_NOFILE, &old);
  EXPECT_EQ(names_in(folder).size(), 401);
}

TEST(Faults, OnlyADurableSaveWaitsForTheDisk) {
  const TempFolder folder;
  syncs = 0;
  save(folder / "net.pt", version(1), {.durable = false});
  EXPECT_EQ(syncs, 0);
  save(folder / "net.pt", version(1));
  EXPECT_EQ(syncs, 2);  // The file and its folder.
}

TEST(Faults, LinksPipesAndPermissions) {
  const TempFolder folder;
  save(folder / "blob.pt", version(1));
  fs::permissions(folder / "blob.pt", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("blob.pt", folder / "link.pt");
  save(folder / "link.pt", version(2));
  EXPECT_EQ(version_at(folder / "blob.pt"), 1);
  EXPECT_EQ(version_at(folder / "link.pt"), 2);
  EXPECT_EQ(fs::status(folder / "link.pt").permissions(),
            fs::status(folder / "blob.pt").permissions());

  ASSERT_EQ(mkfifo((folder / "pipe.pt").c_str(), 0600), 0);
  EXPECT_ERROR(save(folder / "pipe.pt", version(1)), io, "pipe");
  EXPECT_ERROR(save(folder / "absent/net.pt", version(1)), io, "absent", "No such file");
}

}  // namespace
}  // namespace statedict::test
