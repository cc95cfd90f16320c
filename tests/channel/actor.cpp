// An actor of tests/reference/heavy/test_killed_channel.py. It prints each version that it gets,
// and the digest of its model then.
#include <iostream>
#include <map>

#include "statedict/remote.hpp"
#include "statedict/statedict.hpp"

int main(int /*argc*/, char** argv) try {
  namespace sd = statedict;
  sd::Subscriber subscriber = sd::Channel::stored(sd::remote::store(argv[1])).subscribe();
  std::map<std::string, sd::Tensor> model;
  while (const auto version = subscriber.wait(model, std::chrono::minutes(5)))
    std::cout << *version << ' ' << sd::snapshot(model).digest() << '\n' << std::flush;
  return 1;
} catch (const std::exception& error) {
  std::cout << "error " << error.what() << '\n';
  return 1;
}
