// Loads part of the example's checkpoint, and catches an error from inside the library.

#include <iostream>
#include <statedict/statedict.hpp>

namespace sd = statedict;

struct Linear {
  sd::Tensor weight;
  std::vector<float> bias;
  STATEDICT_FIELDS(Linear, weight, bias)
};

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  Linear fc1;
  sd::load(fc1, argv[1], {.top_level_key = "fc1"});
  if (fc1.weight.shape() != sd::Shape{12, 120} || fc1.bias.size() != 12) return 1;
  try {
    sd::load(fc1, argv[1], {.top_level_key = "fc2"});
  } catch (const sd::Error& error) {
    std::cout << "refused, as it should be: " << error.what() << '\n';
    return error.kind() == sd::ErrorKind::mismatch ? 0 : 1;
  }
  return 1;
}
