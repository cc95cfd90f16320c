// An actor in a process of its own, which learner.py starts. Weights come through a shared channel,
// and each episode goes back as one line of numbers on the standard output.

#include "../actor.hpp"

#include <iostream>
#include <string>

int main(int argc, char** argv) {
  using namespace cartpole;
  if (argc != 3) {
    std::cerr << "usage: actor CHANNEL SEED\n";
    return 2;
  }
  try {
    sd::Subscriber subscriber = sd::Channel::shared(argv[1]).subscribe();
    std::mt19937 random(std::stoul(argv[2]));
    Policy policy;
    if (!subscriber.wait(policy, std::chrono::minutes(1))) {
      std::cerr << "actor: no weights were published\n";
      return 1;
    }
    // It ends when the learner stops reading.
    while (std::cout) {
      subscriber.update(policy);
      std::cout << subscriber.version().value_or(0);
      for (const Step& step : play(policy, random)) {
        for (const float value : step.state) std::cout << ' ' << value;
        std::cout << ' ' << (step.right ? 1 : -1) << ' ' << step.chance;
      }
      std::cout << '\n' << std::flush;
    }
  } catch (const std::exception& error) {
    std::cerr << "actor: " << error.what() << '\n';
    return 1;
  }
}
