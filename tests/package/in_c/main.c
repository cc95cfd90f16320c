#include <statedict/statedict.h>
#include <stdio.h>
#include <string.h>

#include "head.h"
#include "model.h"

int main(void) {
  float bias[10];
  const statedict_tensor wanted = {"fc2.bias",          "float32", 1,
                                   head_fc2_bias_shape, bias,      sizeof bias};
  statedict_options options = STATEDICT_OPTIONS_INIT;
  options.include = (const char*[]){"fc2.bias", NULL};
  statedict_checkpoint* file = NULL;
  const int loaded = statedict_open_bytes(model_data, MODEL_SIZE, NULL, &file) == STATEDICT_OK &&
                     statedict_load(file, &wanted, 1, &options) == STATEDICT_OK;
  (void)puts(statedict_message());
  statedict_close(file);
  return loaded && memcmp((const char*)bias, (const char*)head_fc2_bias, sizeof bias) == 0 ? 0 : 1;
}
