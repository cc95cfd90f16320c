// statedict's side of rows/channel.py, and its floors. Each job reports the median of many rounds
// in steady state.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "statedict/statedict.hpp"
#include "support/contender.hpp"

namespace {

namespace sd = statedict;
using bench::Arguments;
using bench::Result;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

struct Linear {
  sd::Tensor weight, bias;
  STATEDICT_FIELDS(Linear, weight, bias)
};

struct Net {
  std::vector<Linear> layers;
  STATEDICT_FIELDS(Net, layers)

  explicit Net(std::int64_t width) {
    for (int i = 0; i < 4; ++i) {
      layers.push_back({{sd::DType::float32, {width, width}}, {sd::DType::float32, {width}}});
      std::ranges::fill(layers.back().weight.values<float>(), 1.0F);
    }
  }

  [[nodiscard]] std::size_t bytes() const {
    return layers.size() * (layers[0].weight.nbytes() + layers[0].bias.nbytes());
  }
};

// The arguments: the layers' width, then "threads" or "processes".
struct Setting {
  explicit Setting(const Arguments& arguments)
      : width(std::stoll(arguments.at(0))),
        forks(arguments.size() > 1 && arguments[1] == "processes") {}

  // A large copy uses every CPU, so nobody may spin beside it.
  [[nodiscard]] bool is_large() const { return width > 1000; }
  [[nodiscard]] std::uint64_t rounds() const { return is_large() ? 25 : 2000; }

  std::int64_t width;
  bool forks;
};

template <class T>
T* map_shared(std::size_t count) {
  void* const memory =
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error("out of memory");
  return static_cast<T*>(memory);
}

Result median_of(const Setting& setting,
                 const std::function<Clock::duration(std::uint64_t)>& round) {
  std::vector<Clock::duration> times;
  Result result = bench::measure([&] {
    for (std::uint64_t i = 1; i <= setting.rounds(); ++i) times.push_back(round(i));
  });
  std::ranges::sort(times);
  result.seconds = std::chrono::duration<double>(times[times.size() / 2]).count();
  return result;
}

// Times from the start of `send` here to the end of `receive` in another thread or process.
using Step = std::function<void(std::uint64_t version)>;
Result hand_over(const Setting& setting, const Step& send, const Step& receive) {
  auto& applied = *map_shared<std::atomic<Clock::time_point>>(1);
  const auto follow = [&] {
    for (std::uint64_t version = 1; version <= setting.rounds(); ++version) {
      receive(version);
      applied = Clock::now();
    }
  };
  std::jthread thread;
  const pid_t child = setting.forks ? fork() : -1;
  if (child == 0) _exit((follow(), 0));
  if (setting.forks && child < 0) throw std::runtime_error("cannot fork");
  if (!setting.forks) thread = std::jthread(follow);
  const Result result = median_of(setting, [&](std::uint64_t version) {
    const Clock::time_point start = Clock::now();
    send(version);
    while (applied.load() < start) {
      if (setting.is_large()) std::this_thread::sleep_for(1ms);
      if (Clock::now() - start > 1min) throw std::runtime_error("the other side is gone");
    }
    return applied.load() - start;
  });
  if (setting.forks) waitpid(child, nullptr, 0);
  return result;
}

template <Result (*Job)(const Setting&, const sd::Channel&)>
Result with_channel(const Arguments& arguments) {
  const Setting setting(arguments);
  if (!setting.forks) return Job(setting, sd::Channel());
  const std::string name = "bench-" + std::to_string(getpid());
  const Result result = Job(setting, sd::Channel::shared(name));
  sd::Channel::remove(name);
  return result;
}

Result publish(const Setting& setting, const sd::Channel& channel) {
  Net learner(setting.width);
  Net actor(setting.width);
  sd::Subscriber subscriber = channel.subscribe();
  const auto mark = [](Net& net) -> float& { return net.layers[3].weight.values<float>().back(); };
  return hand_over(
      setting,
      [&](std::uint64_t version) {
        mark(learner) = static_cast<float>(version);
        channel.publish(learner, version);
      },
      [&](std::uint64_t version) {
        while (!(setting.is_large() ? subscriber.wait(actor, 1min) : subscriber.update(actor))) {
        }
        if (mark(actor) != static_cast<float>(version)) throw std::runtime_error("wrong weights");
      });
}

Result poll_in_vain(const Setting& setting, const sd::Channel& channel) {
  constexpr int kPolls = 5'000'000;
  Net net(setting.width);
  sd::Subscriber subscriber = channel.subscribe();
  channel.publish(net, 1);
  subscriber.update(net);
  Result result = bench::measure([&] {
    for (int i = 0; i < kPolls; ++i) subscriber.update(net);
  });
  result.seconds /= kPolls;
  return result;
}

Result one_copy(const Arguments& arguments) {
  const Setting setting(arguments);
  const std::size_t bytes = Net(setting.width).bytes();
  const void* const from = std::memset(bench::map_huge_pages(bytes), 1, bytes);
  void* const to = bench::map_huge_pages(bytes);
  return median_of(setting, [&](std::uint64_t) {
    const Clock::time_point start = Clock::now();
    std::memcpy(to, from, bytes);
    return Clock::now() - start;
  });
}

// One side copies into one of two buffers and sets a flag, and the other copies out.
Result two_copies(const Arguments& arguments) {
  const Setting setting(arguments);
  const std::size_t bytes = Net(setting.width).bytes();
  const void* const from = std::memset(bench::map_huge_pages(bytes), 1, bytes);
  void* const to = bench::map_huge_pages(bytes);
  std::byte* const between =
      setting.forks ? map_shared<std::byte>(2 * bytes) : bench::map_huge_pages(2 * bytes);
  auto& latest = *map_shared<std::atomic<std::uint64_t>>(1);
  return hand_over(
      setting,
      [&](std::uint64_t version) {
        std::memcpy(between + version % 2 * bytes, from, bytes);
        latest = version;
      },
      [&](std::uint64_t version) {
        while (latest != version) {
        }
        std::memcpy(to, between + version % 2 * bytes, bytes);
      });
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv,
                    {{"publish", with_channel<publish>},
                     {"poll", with_channel<poll_in_vain>},
                     {"one-copy", one_copy},
                     {"two-copies", two_copies}});
}
