// Runs the tests, or one leg of a run for tests/reference/test_training.py:
//
//   test_torch resume OPTIMIZER STEPS IN OUT [IN OUT...]

#include <iostream>

#include "support.hpp"

int main(int argc, char** argv) try {
  testing::InitGoogleTest(&argc, argv);
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.empty() || words[0] != "resume") return RUN_ALL_TESTS();
  for (std::size_t i = 3; i < words.size(); i += 2) {
    statedict::test::Training training(words[1]);
    statedict::load(training.all(), words[i]);
    training.run(std::stoi(words[2]));
    statedict::save(words.at(i + 1), training.all(), {.durable = false});
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
