// Resumes a PyTorch training run without LibTorch, and saves it for PyTorch to resume in turn.

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "adam.hpp"

namespace sd = statedict;

namespace {

constexpr int kSteps = 10;

struct Linear {
  sd::Tensor weight;
  sd::Tensor bias;
  STATEDICT_FIELDS(Linear, weight, bias)
};

struct Reference {
  sd::Tensor inputs;
  sd::Tensor targets;
  Linear unbroken;  // Where PyTorch got to without stopping.
  STATEDICT_FIELDS(Reference, inputs, targets, unbroken)
};

// Of the mean squared error, by the weight and by the bias.
std::vector<sd::Tensor> gradients(const Linear& net, const Reference& data) {
  std::vector<sd::Tensor> result = {{sd::DType::float32, net.weight.shape()},
                                    {sd::DType::float32, net.bias.shape()}};
  const std::span weight = net.weight.values<float>();
  const std::span bias = net.bias.values<float>();
  const std::span targets = data.targets.values<float>();
  const std::size_t width = weight.size() / bias.size();
  for (std::size_t at = 0; at < targets.size(); ++at) {
    const std::size_t out = at % bias.size();
    const std::span x = data.inputs.values<float>().subspan(at / bias.size() * width, width);
    float error = bias[out] - targets[at];
    for (std::size_t i = 0; i < width; ++i) error += weight[out * width + i] * x[i];
    const float slope = 2 * error / static_cast<float>(targets.size());
    for (std::size_t i = 0; i < width; ++i)
      result[0].values<float>()[out * width + i] += slope * x[i];
    result[1].values<float>()[out] += slope;
  }
  return result;
}

bool is_close(const sd::Tensor& ours, const sd::Tensor& theirs) {
  return std::ranges::equal(ours.values<float>(), theirs.values<float>(),
                            [](float a, float b) { return std::abs(a - b) <= 1e-6F; });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: adam FOLDER OUT.pt\nFOLDER holds the files that regression.py writes.\n";
    return 2;
  }
  const std::filesystem::path folder = argv[1];
  Reference reference;
  sd::load(reference, folder / "reference.pt");

  Linear net;
  sd::OptimizerState state;
  sd::load({{"model", net}, {"optimizer", state}}, folder / "run.pt");
  regression::Adam adam({&net.weight, &net.bias});
  adam.resume(state);
  std::cout << "Resumed PyTorch's run after step " << state.steps << ".\n";

  for (int step = 0; step < kSteps; ++step) adam.step(gradients(net, reference));
  sd::save(argv[2], {{"model", net}, {"optimizer", adam.state()}});

  const bool same = is_close(net.weight, reference.unbroken.weight) &&
                    is_close(net.bias, reference.unbroken.bias);
  std::cout << kSteps << " steps later the weights " << (same ? "match" : "DIFFER FROM")
            << " those of a run that never stopped.\nSaved " << argv[2] << ".\n";
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
