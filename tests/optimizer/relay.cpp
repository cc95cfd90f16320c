// optimizer_relay IN OUT [STEPS]: passes a file through an `OptimizerState`, and may set its count.

#include <iostream>

#include "statedict/statedict.hpp"

int main(int argc, char** argv) try {
  if (argc < 3) return 2;
  statedict::OptimizerState state;
  statedict::load(state, argv[1]);
  if (argc > 3) state.steps = std::stoull(argv[3]);
  statedict::save(argv[2], state, {.durable = false});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
