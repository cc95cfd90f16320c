// Actors balance a pole with plain C++, and a LibTorch learner improves their weights meanwhile.
// Weights go out through an sd::Channel, and episodes come back through a queue.

#include <condition_variable>
#include <deque>
#include <iostream>
#include <mutex>
#include <thread>

#include "learner.hpp"

namespace {

using namespace cartpole;

constexpr int kActors = 3;
constexpr std::size_t kStepsPerBatch = 3000;
constexpr int kMostBatches = 300;
constexpr double kGoal = 195;

// Holds few episodes, so that those in it are recent.
class Queue {
 public:
  void push(Episode episode, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [&] { return episodes_.size() < 8; });
    episodes_.push_back(std::move(episode));
    changed_.notify_all();
  }

  Episode pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !episodes_.empty(); });
    Episode episode = std::move(episodes_.front());
    episodes_.pop_front();
    changed_.notify_all();
    return episode;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Episode> episodes_;
};

void act(const std::stop_token& stop, sd::Subscriber subscriber, Queue& queue, unsigned seed) {
  std::mt19937 random(seed);
  Policy policy;
  while (!stop.stop_requested()) {
    // Waits for the first weights. After that it only looks, which costs next to nothing.
    subscriber.wait(policy, std::chrono::milliseconds(subscriber.version() ? 0 : 100));
    if (subscriber.version()) queue.push(play(policy, random), stop);
  }
}

}  // namespace

int main() {
  const sd::Channel channel;
  Queue queue;
  std::vector<std::jthread> actors;
  actors.reserve(kActors);
  for (unsigned seed = 0; seed < kActors; ++seed) {
    actors.emplace_back(act, channel.subscribe(), std::ref(queue), seed);
  }

  int batches = 0;
  double length = 0;
  learn(channel, [&] {
    std::vector<Episode> batch;
    std::size_t steps = 0;
    while (steps < kStepsPerBatch) steps += batch.emplace_back(queue.pop()).size();
    length = static_cast<double>(steps) / static_cast<double>(batch.size());
    std::cout << "version " << batches << ": the pole stands for " << length << " of "
              << kLongestEpisode << " steps\n";
    if (length >= kGoal || ++batches == kMostBatches) batch.clear();
    return batch;
  });
  std::cout << (length >= kGoal ? "The actors have learnt to balance it.\n"
                                : "They did not learn.\n");
  return length >= kGoal ? 0 : 1;
}
