#include "statedict/eigen.hpp"

#include <gtest/gtest.h>

#include <unsupported/Eigen/CXX11/Tensor>

#include "support/errors.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

const Checkpoint& matrix() {
  static const Checkpoint file = checkpoint_of({{"m", iota({2, 3})}});
  return file;
}

template <class Matrix>
void expect_logical_order(Matrix&& values) {
  load(values, matrix());
  ASSERT_EQ(values.rows(), 2);
  ASSERT_EQ(values.cols(), 3);
  for (int i = 0; i < 6; ++i) EXPECT_EQ(static_cast<float>(values(i / 3, i % 3)), i);
}

TEST(Eigen, LoadsByLogicalIndexInAnyStorageOrder) {
  expect_logical_order(Eigen::MatrixXf());
  expect_logical_order(Eigen::Matrix<double, 2, 3, Eigen::RowMajor>());
  expect_logical_order(Eigen::Array<Eigen::half, Eigen::Dynamic, 3>());
  Eigen::MatrixXi large = Eigen::MatrixXi::Zero(4, 5);
  expect_logical_order(large.block(1, 1, 2, 3));
  EXPECT_EQ(large.sum(), 15);
  std::vector<float> memory(6);
  load(Eigen::Map<Eigen::MatrixXf>(memory.data(), 3, 2).transpose(), matrix());
  EXPECT_EQ(memory, (std::vector<float>{0, 1, 2, 3, 4, 5}));
}

TEST(Eigen, VectorsHaveRankOne) {
  Eigen::VectorXf column;
  Eigen::RowVectorXd row;
  Eigen::Matrix3f square = Eigen::Matrix3f::Zero();
  const Tensor values = iota({3}, 1);
  load({{"column", column}, {"row", row}, {"part", square.row(1)}},
       checkpoint_of({{"column", values}, {"row", values}, {"part", values}}));
  EXPECT_EQ(column(2), 3);
  EXPECT_EQ(row(2), 3);
  EXPECT_EQ(square(1, 2), 3);
  EXPECT_ERROR(load(column, matrix()), mismatch, "[3]", "[2, 3]");
}

TEST(Eigen, LayoutsAndFixedExtents) {
  Eigen::MatrixXf mix;
  load(transposed(mix), matrix());
  EXPECT_EQ(mix.rows(), 3);
  EXPECT_EQ(mix(2, 1), 5);
  Eigen::MatrixXf kernel;
  load(shaped(kernel, {-1, 2, 3, 2}), checkpoint_of({{"k", iota({4, 2, 3, 2})}}));
  EXPECT_EQ(kernel.rows(), 4);
  EXPECT_EQ(kernel(1, 2), 14);
  Eigen::Matrix<float, Eigen::Dynamic, 2> narrow;
  EXPECT_ERROR(load(narrow, matrix()), mismatch, "[any, 2]", "transposed");
  Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, 0, 2, 2> bounded;
  EXPECT_ERROR(load(bounded, matrix()), mismatch, "2 by 3");
}

TEST(Eigen, Tensors) {
  Eigen::Tensor<float, 3> column_major;
  Eigen::Tensor<float, 3, Eigen::RowMajor> row_major(2, 3, 4);
  const Tensor values = iota({2, 3, 4});
  load({{"a", column_major}, {"b", row_major}}, checkpoint_of({{"a", values}, {"b", values}}));
  EXPECT_EQ(column_major(1, 0, 2), 14);
  EXPECT_EQ(row_major(1, 0, 2), 14);
}

}  // namespace
}  // namespace statedict::test
