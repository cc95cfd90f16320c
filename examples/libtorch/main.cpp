// Loads the convnet's Python checkpoint into a LibTorch model, trains it, and saves the whole run.

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include <filesystem>
#include <iostream>
#include <statedict/torch.hpp>

namespace nn = torch::nn;
namespace sd = statedict;

namespace {

constexpr double kTolerance = 1e-5;
constexpr int kSteps = 20;

// The modules of examples/convnet/convnet.py, registered under the same names.
struct ConvBlockImpl : nn::Module {
  ConvBlockImpl(int in, int out)
      : conv(register_module("conv", nn::Conv2d(nn::Conv2dOptions(in, out, {3, 2})))),
        norm(register_module("norm", nn::BatchNorm2d(out))) {}

  torch::Tensor forward(const torch::Tensor& x) { return norm(conv(x)); }

  nn::Conv2d conv;
  nn::BatchNorm2d norm;
};
TORCH_MODULE(ConvBlock);

struct ConvNet : nn::Module {
  torch::Tensor forward(const torch::Tensor& images) {
    const torch::Tensor x = norm1(conv_blocks->forward(images));
    return fc2(fc1(x.flatten(1)).relu()).log_softmax(1);
  }

  nn::Sequential conv_blocks =
      register_module("conv_blocks", nn::Sequential(ConvBlock(2, 4), ConvBlock(4, 6)));
  nn::BatchNorm2d norm1 = register_module("norm1", nn::BatchNorm2d(6));
  nn::Linear fc1 = register_module("fc1", nn::Linear(120, 12));
  nn::Linear fc2 = register_module("fc2", nn::Linear(12, 10));
};

// Returns whether the loss fell.
bool train(ConvNet& net, torch::optim::Optimizer& optimizer) {
  torch::manual_seed(0);
  const torch::Tensor images = torch::randn({32, 2, 9, 6});
  const torch::Tensor labels = torch::randint(10, {32}, torch::kInt64);
  net.train();
  std::vector<float> losses;
  for (int step = 0; step < kSteps; ++step) {
    optimizer.zero_grad();
    const torch::Tensor loss = torch::nll_loss(net.forward(images), labels);
    loss.backward();
    optimizer.step();
    losses.push_back(loss.item<float>());
  }
  std::cout << kSteps << " steps took the loss from " << losses.front() << " to " << losses.back()
            << ".\n";
  return losses.back() < losses.front();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: libtorch_convnet FOLDER OUT.pt\n"
                 "FOLDER holds the files that convnet.py writes.\n";
    return 2;
  }
  const std::filesystem::path folder = argv[1];

  ConvNet net;
  std::cout << "convnet.pt: " << sd::load(net, folder / "convnet.pt") << '\n';

  torch::Tensor input;
  torch::Tensor output;
  sd::load({{"input", input}, {"output", output}}, folder / "reference.pt");
  net.eval();
  const auto difference = (net.forward(input) - output).abs().max().item<double>();
  std::cout << "The output differs from Python's by at most " << difference << ".\n";

  torch::optim::Adam optimizer(net.parameters(), torch::optim::AdamOptions(0.01));
  const bool learned = train(net, optimizer);
  sd::save(argv[2], {{"model", net},
                     {"optimizer", sd::with_names(optimizer, net)},
                     {"step", kSteps},
                     {"rng", torch::globalContext().defaultGenerator(torch::kCPU)}});
  std::cout << "Saved " << argv[2] << ", which Python can resume.\n";
  return difference <= kTolerance && learned ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
