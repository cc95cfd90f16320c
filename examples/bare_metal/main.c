/* The network of examples/convnet with no library and no file. `statedict embed` has folded its
 * batch norms and rounded its weights to int8; CMakeLists.txt says how. */
#include <math.h>
#include <stdio.h>

#include "reference.h"
#include "weights.h"

/* Each output channel has a scale and a bias. */
typedef struct Layer {
  const int64_t* shape;
  const int8_t* weight;
  const float* scale;
  const float* bias;
} Layer;

#define LAYER(name) ((Layer){name##_weight_shape, name##_weight, name##_weight_scale, name##_bias})

/* `in` is [channels, height, width]. There is no padding, and the stride is 1. */
static void convolve(Layer layer, const float* in, int64_t height, int64_t width, float* out) {
  const int64_t channels = layer.shape[1];
  const int64_t rows = layer.shape[2];
  const int64_t columns = layer.shape[3];
  const int64_t taps = channels * rows * columns;
  for (int64_t o = 0; o < layer.shape[0]; ++o) {
    for (int64_t y = 0; y + rows <= height; ++y) {
      for (int64_t x = 0; x + columns <= width; ++x) {
        float sum = 0;
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int64_t row = tap / (rows * columns) * height + y + tap / columns % rows;
          sum += (float)layer.weight[o * taps + tap] * in[row * width + x + tap % columns];
        }
        *out++ = sum * layer.scale[o] + layer.bias[o];
      }
    }
  }
}

static void linear(Layer layer, const float* in, float* out) {
  for (int64_t o = 0; o < layer.shape[0]; ++o) {
    float sum = 0;
    for (int64_t i = 0; i < layer.shape[1]; ++i)
      sum += (float)layer.weight[o * layer.shape[1] + i] * in[i];
    out[o] = sum * layer.scale[o] + layer.bias[o];
  }
}

static void log_softmax(float* values, int count) {
  float largest = values[0];
  float sum = 0;
  for (int i = 0; i < count; ++i) largest = fmaxf(largest, values[i]);
  for (int i = 0; i < count; ++i) sum += expf(values[i] - largest);
  for (int i = 0; i < count; ++i) values[i] -= largest + logf(sum);
}

int main(void) {
  float first[4 * 7 * 5] = {0};
  float second[6 * 5 * 4] = {0};
  float hidden[12] = {0};
  float output[10] = {0};
  convolve(LAYER(weights_conv_blocks_0_conv), reference_input, 9, 6, first);
  convolve(LAYER(weights_conv_blocks_1_conv), first, 7, 5, second);
  linear(LAYER(weights_fc1), second, hidden);
  for (int i = 0; i < 12; ++i) hidden[i] = fmaxf(hidden[i], 0);
  linear(LAYER(weights_fc2), hidden, output);
  log_softmax(output, 10);

  /* Rounding the weights to 8 bits costs a few hundredths at most. */
  int close = 1;
  printf("%12s %12s\n", "int8 in C", "PyTorch");
  for (int i = 0; i < 10; ++i) {
    printf("%12.6f %12.6f\n", output[i], reference_output[i]);
    close &= fabsf(output[i] - reference_output[i]) < 0.05F;
  }
  return close ? 0 : 1;
}
