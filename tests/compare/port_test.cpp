// Plants typical faults in the convnet example, and expects each to be pinned to its layer.
#include <gmock/gmock.h>

#include <algorithm>

#include "convnet.hpp"
#include "support/files.hpp"

namespace convnet {
namespace {

namespace sd = statedict;
using sd::test::fixture;
using Diagnosis = sd::Difference::Diagnosis;

class Port : public testing::Test {
 protected:
  Port() {
    net.fc2 = Linear(12, 12);
    sd::load(net, fixture("compare/convnet.pt"));
  }

  [[nodiscard]] sd::TraceReport run() const {
    sd::Trace trace(fixture("compare/convnet_trace.pt"));
    const auto checked = [&](const std::string& layer, auto value) {
      trace.check(layer, value);
      return value;
    };
    auto x = trace.input<Images>();
    for (std::size_t i = 0; i < net.conv_blocks.size(); ++i) {
      const std::string block = "conv_blocks." + std::to_string(i);
      x = checked(block + ".conv", net.conv_blocks[i].conv.forward(x));
      x = checked(block + ".norm", net.conv_blocks[i].norm.forward(x));
    }
    x = checked("norm1", net.norm1.forward(x));
    Features hidden = checked("fc1", net.fc1.forward(flatten(x)));
    hidden = checked("fc2:input", skip_relu ? hidden : relu(hidden));
    checked("", log_softmax(checked("fc2", net.fc2.forward(hidden))));
    return trace.report();
  }

  void expect_fault(const std::string& last_good, const std::string& first_bad) const {
    const sd::TraceReport report = run();
    EXPECT_FALSE(report);
    EXPECT_EQ(report.last_good, last_good) << report;
    EXPECT_EQ(report.first_bad, first_bad) << report;
    EXPECT_THAT(report.text(), testing::HasSubstr("the error jumps here"));
    EXPECT_EQ(report.checks.size(), 9U);
  }

  ConvNet net;
  bool skip_relu = false;
};

TEST_F(Port, PassesWithoutAFault) {
  const sd::TraceReport report = run();
  EXPECT_TRUE(report);
  EXPECT_THAT(report.unchecked,
              testing::ElementsAre("conv_blocks.0", "conv_blocks.1", "conv_blocks"));
  EXPECT_TRUE(sd::compare(net, fixture("compare/convnet.pt")));
}

TEST_F(Port, PinsATransposedSquareWeight) {
  net.fc2.weight.transposeInPlace();
  expect_fault("fc2:input", "fc2");
  EXPECT_THAT(sd::compare(net, fixture("compare/convnet.pt")).text(),
              testing::ContainsRegex("1 difference.*fc2.weight.*transposed"));
}

TEST_F(Port, PinsAFlippedKernel) {
  auto& weight = net.conv_blocks[1].conv.weight;
  const Index area = weight.dimension(2) * weight.dimension(3);
  for (Index first = 0; first < weight.size(); first += area) {
    std::reverse(weight.data() + first, weight.data() + first + area);
  }
  expect_fault("conv_blocks.0.norm", "conv_blocks.1.conv");
}

TEST_F(Port, PinsAWrongEpsilon) {
  net.norm1.eps = 1e-3F;
  expect_fault("conv_blocks.1.norm", "norm1");
}

TEST_F(Port, PinsASkippedRelu) {
  skip_relu = true;
  expect_fault("fc1", "fc2:input");
  EXPECT_EQ(run().checks.at(6).difference.diagnosis, Diagnosis::rectified);
}

TEST(EigenValues, CompareByLogicalIndex) {
  const sd::Trace trace(fixture("compare/convnet_trace.pt"));
  const sd::Tensor images = trace.input();
  const auto columns = trace.input<Eigen::MatrixXf>();
  EXPECT_EQ(columns.rows(), 3 * 2 * 9);
  EXPECT_TRUE(sd::allclose(columns, images));
  EXPECT_TRUE(sd::allclose(columns * 2, columns + columns));
  EXPECT_TRUE(sd::allclose(columns.row(1), Features(columns).row(1)));
  EXPECT_FALSE(sd::allclose(columns.transpose(), images));
  EXPECT_EQ(sd::compare(columns.transpose(), columns).values.at(0).diagnosis,
            Diagnosis::transposed);
}

}  // namespace
}  // namespace convnet
