/* Lists a checkpoint, loads its last layer into two arrays, checks them, and saves them in half
 * precision. */
#include <statedict/statedict.h>
#include <stdio.h>
#include <stdlib.h>

static void check(statedict_status status) {
  if (*statedict_message() != '\0') (void)fprintf(stderr, "%s\n", statedict_message());
  if (status != STATEDICT_OK) exit(EXIT_FAILURE);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    (void)fputs("usage: c_api convnet.pt OUT.safetensors\n", stderr);
    return EXIT_FAILURE;
  }
  statedict_checkpoint* file = NULL;
  check(statedict_open(argv[1], NULL, &file));

  size_t count = 0;
  const statedict_tensor* listed = statedict_tensors(file, &count);
  for (size_t i = 0; i < count; ++i)
    printf("%-44s %-8s %5zu bytes\n", listed[i].name, listed[i].dtype, listed[i].bytes);

  float weight[10][12];
  float bias[10];
  const statedict_tensor head[] = {
      {"fc2.weight", "float32", 2, (int64_t[]){10, 12}, weight, sizeof weight},
      {"fc2.bias", "float32", 1, (int64_t[]){10}, bias, sizeof bias},
  };
  check(statedict_load(file, head, 2, NULL));
  check(statedict_compare(file, head, 2, 0, 0, NULL));
  statedict_close(file);

  const statedict_value epoch = {.name = "epoch", .kind = STATEDICT_INTEGER, .integer = 10};
  statedict_options options = STATEDICT_OPTIONS_INIT;
  options.dtype = "float16";
  check(statedict_save(argv[2], head, 2, &epoch, 1, &options));
  return EXIT_SUCCESS;
}
