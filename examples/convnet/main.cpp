// Loads a checkpoint that PyTorch saved into a hand-written model, and compares their outputs.

#include <filesystem>
#include <iomanip>
#include <iostream>

#include "convnet.hpp"

namespace sd = statedict;

namespace {

constexpr float kTolerance = 1e-5F;

bool print_comparison(const convnet::Features& ours, const convnet::Features& theirs) {
  std::cout << "\nclass         C++     PyTorch\n" << std::fixed << std::setprecision(6);
  for (Eigen::Index i = 0; i < ours.cols(); ++i) {
    std::cout << std::setw(5) << i << std::setw(12) << ours(0, i) << std::setw(12) << theirs(0, i)
              << '\n';
  }
  const float difference = (ours - theirs).cwiseAbs().maxCoeff<Eigen::PropagateNaN>();
  const bool same = difference <= kTolerance;
  std::cout << "\nThe outputs " << (same ? "match" : "DIFFER") << ": the largest difference is "
            << std::scientific << std::setprecision(1) << difference << ".\n";
  return same;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: convnet FOLDER\nFOLDER holds the files that convnet.py writes.\n";
    return 2;
  }
  const std::filesystem::path folder = argv[1];

  convnet::ConvNet net;
  const sd::LoadReport report = sd::load(net, folder / "convnet.pt");
  std::cout << "convnet.pt: " << report << '\n';

  convnet::Reference reference{.input = convnet::Images(1, 2, 9, 6),
                               .output = convnet::Features(1, 10)};
  sd::load(reference, folder / "reference.pt");
  return print_comparison(net.forward(reference.input), reference.output) ? 0 : 1;
} catch (const sd::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
