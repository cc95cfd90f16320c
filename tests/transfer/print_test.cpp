#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>
#include <sstream>

#include "statedict/tensor.hpp"

namespace statedict {
namespace {

template <class Printable>
std::string text(const Printable& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

template <class T>
Tensor tensor_of(Shape shape, std::initializer_list<T> values) {
  Tensor tensor(detail::dtype_of<T>, std::move(shape));
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

TEST(Print, GivesAllFloatsOneNotation) {
  EXPECT_EQ(text(tensor_of<float>({2, 2}, {1.5, -2, NAN, 10})),
            "float32 [2, 2]\n[[ 1.5000, -2.0000],\n [    nan, 10.0000]]");
  EXPECT_EQ(text(tensor_of<float>({2}, {1, -20}).to(DType::bfloat16)),
            "bfloat16 [2]\n[  1., -20.]");
  EXPECT_EQ(text(tensor_of<double>({2}, {1e-8, 1})), "float64 [2]\n[1.0000e-08, 1.0000e+00]");
}

TEST(Print, KnowsEveryKindOfElement) {
  EXPECT_EQ(text(tensor_of<bool>({2}, {true, false})), "bool [2]\n[ True, False]");
  EXPECT_EQ(text(tensor_of<std::int8_t>({}, {-3})), "int8 []\n-3");
  EXPECT_EQ(text(tensor_of<std::uint64_t>({}, {UINT64_MAX})), "uint64 []\n18446744073709551615");
  EXPECT_EQ(text(tensor_of<std::complex<float>>({1}, {{1, -2}})), "complex64 [1]\n[1.-2.j]");
  EXPECT_EQ(text(Tensor(DType::bits16, {1})), "bits16 [1]\n[0x0000]");
  EXPECT_EQ(text(Tensor()), "float32 [0]\n[]");
}

TEST(Print, ElidesTheMiddleOfLongAxes) {
  Tensor tensor(DType::int32, {100, 100});
  std::iota(tensor.values<int>().begin(), tensor.values<int>().end(), 0);
  const TensorView transposed({std::shared_ptr<void>(), tensor.data()}, DType::int32, {100, 100},
                              {1, 100});
  EXPECT_EQ(text(transposed),
            "int32 [100, 100]\n"
            "[[   0,  100,  200, ..., 9700, 9800, 9900],\n"
            " [   1,  101,  201, ..., 9701, 9801, 9901],\n"
            " [   2,  102,  202, ..., 9702, 9802, 9902],\n"
            " ...,\n"
            " [  97,  197,  297, ..., 9797, 9897, 9997],\n"
            " [  98,  198,  298, ..., 9798, 9898, 9998],\n"
            " [  99,  199,  299, ..., 9799, 9899, 9999]]");
}

TEST(Print, StaysShortAtAnyRank) {
  const TensorView view(std::make_shared<float>(7), DType::float32, Shape(50, 2), Shape(50, 0));
  const std::string printed = text(view);
  EXPECT_THAT(printed, testing::HasSubstr("[7., 7.]"));
  EXPECT_LT(printed.size(), 100'000);
}

}  // namespace
}  // namespace statedict
