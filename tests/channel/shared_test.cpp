// Shared channels between processes, which may stop or die at any instant.
#include <gmock/gmock.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "channel/control.hpp"
#include "channel/support.hpp"
#include "support/errors.hpp"
#include "support/versioned.hpp"

namespace statedict::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

// A forked process. Its exit status says whether `work` returned true.
class Child {
 public:
  explicit Child(const std::function<bool()>& work) : id_(fork()) {
    if (id_ < 0) throw std::runtime_error("cannot fork");
    if (id_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      _exit(work() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      _exit(1);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { EXPECT_TRUE(id_ == 0 || dies()) << "it had failed by itself"; }

  void signal(int number) const { kill(id_, number); }
  bool succeeds() { return status() == 0; }

 private:
  bool dies() {
    signal(SIGKILL);
    const int result = status();
    return WIFSIGNALED(result) && WTERMSIG(result) == SIGKILL;
  }
  int status() {
    int result = -1;
    waitpid(std::exchange(id_, 0), &result, 0);
    return result;
  }

  pid_t id_;
};

class SharedChannel : public testing::Test {
 protected:
  [[nodiscard]] Channel open() const { return Channel::shared(name.text); }

  [[nodiscard]] std::uintmax_t stored_bytes() const {
    std::uintmax_t bytes = 0;
    for (const auto& file : fs::directory_iterator(folder)) bytes += file.file_size();
    return bytes;
  }

  void overwrite_control(std::size_t offset, std::uint64_t word) const {
    std::fstream(folder / "control", std::ios::in | std::ios::out | std::ios::binary)
        .seekp(static_cast<std::streamoff>(offset))
        .write(reinterpret_cast<const char*>(&word), sizeof word);
  }

  ChannelName name;
  fs::path folder = "/dev/shm/statedict-" + std::to_string(geteuid()) + '-' + name.text;
  Versioned model;
};

TEST_F(SharedChannel, TheLatestVersionOutlivesItsPublisher) {
  EXPECT_TRUE(Child([&] { return open().publish(Versioned(7), 7), true; }).succeeds());
  EXPECT_EQ(open().subscribe().update(model), 7);
  EXPECT_TRUE(model.is(7));
  EXPECT_ERROR(open().publish(model, 0), invalid_argument, "version 7", "higher number");
}

TEST_F(SharedChannel, ASubscriberMayStartFirst) {
  Child actor([&] { return open().subscribe().wait(model, 1min) == 3 && model.is(3); });
  std::this_thread::sleep_for(20ms);
  open().publish(Versioned(3), 3);
  EXPECT_TRUE(actor.succeeds());
}

TEST_F(SharedChannel, RemovalFreesTheNameAndTellsThoseWhoHaveItOpen) {
  const Channel old = open();
  old.publish(model, 5);
  Subscriber subscriber = old.subscribe();
  subscriber.update(model);
  Child remover([&] {
    std::this_thread::sleep_for(10ms);
    return Channel::remove(name.text), true;
  });
  EXPECT_ERROR(subscriber.wait(model, 1min), not_found, name.text, "removed");
  EXPECT_TRUE(remover.succeeds());
  EXPECT_FALSE(fs::exists(folder));

  open().publish(model, 0);
  EXPECT_ERROR(old.publish(model, 6), not_found, "removed");
  EXPECT_EQ(open().version(), 0);
}

TEST_F(SharedChannel, FinishesARemovalThatWasCutShort) {
  open().publish(model, 5);
  overwrite_control(offsetof(detail::Control, latest), detail::Control::kRemoved);
  EXPECT_EQ(open().version(), std::nullopt);
  EXPECT_FALSE(fs::exists(folder / "0"));
}

TEST_F(SharedChannel, IsClosedToOtherUsers) {
  open().publish(model, 1);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  for (const auto& file : fs::directory_iterator(folder)) {
    EXPECT_EQ(file.status().permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
  fs::permissions(folder, fs::perms::group_exec, fs::perm_options::add);
  EXPECT_ERROR(open(), io, "other users");
  fs::permissions(folder, fs::perms::owner_all);
}

TEST_F(SharedChannel, RefusesBadNamesOtherFormatsAndDamage) {
  for (const std::string& bad : {std::string(), std::string("a/b"), std::string(201, 'a')}) {
    EXPECT_ERROR(Channel::shared(bad), invalid_argument, "1 to 200 bytes");
  }
  open().publish(model, 1);
  fs::resize_file(folder / "0", 100);
  EXPECT_ERROR(open().subscribe().update(model), corrupt, "cut short");
  overwrite_control(offsetof(detail::Control, format), detail::Control::kFormat + 1);
  EXPECT_ERROR(open(), unsupported, name.text, "another release");
  Channel::remove(name.text);
  EXPECT_EQ(open().version(), std::nullopt);
}

TEST_F(SharedChannel, NoRoomIsAnErrorThatKeepsTheLatestVersion) {
  struct statvfs space {};
  ASSERT_EQ(statvfs("/dev/shm", &space), 0);
  if (space.f_blocks == 0) GTEST_SKIP() << "/dev/shm has no size limit";
  // One float, repeated to four times the size of /dev/shm.
  float value = 0;
  const Buffer huge{&value, DType::float32, {std::int64_t(space.f_blocks * space.f_frsize)}, {0}};
  const Channel channel = open();
  channel.publish(Versioned(1), 1);
  EXPECT_ERROR(channel.publish(huge, 2), io, "no room", "--shm-size");
  EXPECT_EQ(channel.subscribe().update(model), 1);
  EXPECT_TRUE(model.is(1));
  channel.publish(model, 2);
}

TEST_F(SharedChannel, MemoryFollowsTheVersionsThatAreHeld) {
  const Channel channel = open();
  std::uint64_t version = 0;
  const auto publish = [&](int times) {
    for (int i = 0; i < times; ++i) channel.publish(model, ++version);
  };
  publish(2);
  const std::uintmax_t steady = stored_bytes();
  publish(100);
  EXPECT_EQ(stored_bytes(), steady);

  std::vector<Checkpoint> held(10);
  for (Checkpoint& one : held) publish(1), channel.subscribe().update(one);
  publish(100);
  EXPECT_GT(stored_bytes(), 4 * steady);
  EXPECT_LT(stored_bytes(), 6 * steady);
  held.clear();
  publish(100);
  EXPECT_EQ(stored_bytes(), steady);
}

TEST_F(SharedChannel, AForkedChildAndItsParentHoldVersionsApart) {
  const Channel channel = open();
  Subscriber subscriber = channel.subscribe();
  const auto publish = [&](std::uint64_t first, std::uint64_t last) {
    for (std::uint64_t version = first; version <= last; ++version) {
      channel.publish(Versioned(version), version);
      subscriber.update(model);
    }
  };
  publish(1, 5);  // Leaves the slots' files open, for the child to inherit.
  Checkpoint inherited;
  channel.subscribe().update(inherited);
  Child child([&] {
    Checkpoint own;
    channel.publish(Versioned(6), 6);
    subscriber.update(own);
    channel.publish(Versioned(7), 7);
    while (channel.version() != 30) std::this_thread::sleep_for(1ms);
    Versioned other;
    load(model, inherited);
    load(other, own);
    return model.is(5) && other.is(6);
  });
  inherited = {};
  for (int i = 0; i < 10'000 && channel.version() != 7; ++i) std::this_thread::sleep_for(1ms);
  publish(8, 30);
  EXPECT_TRUE(child.succeeds());
}

TEST_F(SharedChannel, AChildThatIsForkedBesideAPublishingThreadCanUpdate) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer's own allocator may be locked in such a child";
#endif
  const Channel channel = open();
  channel.publish(Versioned(0, 1), 0);
  const std::jthread publisher([&](const std::stop_token& stop) {
    for (std::uint64_t version = 1; !stop.stop_requested(); ++version) {
      channel.publish(Versioned(version, 1), version);
    }
  });
  for (int i = 0; i < 500; ++i) {
    Child child([&] {
      alarm(20);
      Versioned own(0, 1);
      const std::optional<std::uint64_t> version = channel.subscribe().update(own);
      return version && own.is(*version);
    });
    ASSERT_TRUE(child.succeeds()) << i;
  }
}

TEST_F(SharedChannel, NoUpdateIsTornOrStaleWhileProcessesAreStoppedAndKilled) {
  // The width changes too, so that slots are resized.
  const auto width = [](std::uint64_t version) { return version / 8 % 2 == 0 ? 30'000 : 9000; };
  const Channel inherited = open();
  inherited.publish(Versioned(0), 0);
  const auto publish = [&](const Channel& channel) {
    for (;;) {
      const std::uint64_t version = *channel.version() + 1;
      try {
        channel.publish(Versioned(version, width(version)), version);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::invalid_argument) throw;  // The other one was faster.
      }
    }
    return false;
  };
  const auto is_sound = [](const Channel& channel, Subscriber& subscriber) {
    const std::uint64_t known = *channel.version();
    Versioned actor;
    actor.layers.clear();
    const std::optional<std::uint64_t> version = subscriber.wait(actor, 1ms);
    return subscriber.version() >= known && (!version || actor.is(*version));
  };
  const auto follow = [&](const Channel& channel) {
    for (Subscriber subscriber = channel.subscribe(); is_sound(channel, subscriber);) {
    }
    return false;
  };

  std::mt19937 random(1);
  std::array<std::optional<Child>, 4> children;
  Subscriber subscriber = inherited.subscribe();
  for (int round = 0; round < 300 || subscriber.version() < 50; ++round) {
    const std::size_t chosen = random() % children.size();
    const bool inherits = random() % 2 == 0;
    if (children[chosen] && chosen >= 2 && random() % 3 == 0) {
      children[chosen]->signal(SIGSTOP);
    } else {
      children[chosen].emplace([&] {
        const Channel channel = inherits ? inherited : open();
        return chosen < 2 ? publish(channel) : follow(channel);
      });
    }
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 3000));
    ASSERT_TRUE(is_sound(inherited, subscriber)) << "in round " << round;
    ASSERT_LT(round, 20'000) << "the publishers make no progress";
  }
  for (auto& child : children) child.reset();
  // The latest, one for each process, and one for the control file's sake.
  EXPECT_LE(stored_bytes(), 7 * 3 * 30'000 * sizeof(std::uint64_t));
}

}  // namespace
}  // namespace statedict::test
