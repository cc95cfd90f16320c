/* The C API, from C99. Its argument is PyTorch's convnet.pt. */
#include <statedict/statedict.h>
#include <string.h>

#include "check.h"

#define EXPECT(call, status, words) \
  check_at((call) == (status) && strstr(statedict_message(), words) != NULL, #call, __LINE__)

static const int64_t kMatrix[] = {2, 3};
static const int64_t kPair[] = {2};
static const char* const kPath = "c-api-\xe9\x87\x8d.pt";

static void saves(void) {
  float w[] = {0, 1, 2, 3, 4, 70000};
  int64_t n[] = {7, 300};
  const statedict_tensor tensors[] = {{"fc.w", "float32", 2, kMatrix, w, sizeof w},
                                      {"fc.n", "int64", 1, kPair, n, sizeof n},
                                      {"none", "int8", 1, (int64_t[]){0}, NULL, 0}};
  const statedict_value values[] = {
      {"epoch", STATEDICT_INTEGER, 4, 0, NULL}, {"lr", STATEDICT_REAL, 0, 0.25, NULL},
      {"tag", STATEDICT_TEXT, 0, 0, "best"},    {"done", STATEDICT_BOOLEAN, 1, 0, NULL},
      {"loss", STATEDICT_NONE, 0, 0, NULL},     {"odd", STATEDICT_OTHER, 0, 0, "[1]"}};
  statedict_options options = STATEDICT_OPTIONS_INIT;
  options.dtype = "float16";
  EXPECT(statedict_save(kPath, tensors, 3, NULL, 0, &options), STATEDICT_ERROR_RANGE,
         "fc.w: 1 value would overflow");
  options.dtype = "bfloat16";
  CHECK(statedict_save(kPath, tensors, 3, NULL, 0, &options) == STATEDICT_OK);
  options.no_overwrite = 1;
  EXPECT(statedict_save(kPath, tensors, 3, NULL, 0, &options), STATEDICT_ERROR_IO,
         "exists already");
  EXPECT(statedict_save(kPath, tensors, 3, values, 6, NULL), STATEDICT_ERROR_INVALID_ARGUMENT,
         "odd");
  CHECK(statedict_save(kPath, tensors, 3, values, 5, NULL) == STATEDICT_OK);
  CHECK(*statedict_message() == '\0');
}

static void lists(const statedict_checkpoint* file) {
  size_t count = 0;
  const statedict_tensor* tensors = statedict_tensors(file, &count);
  CHECK(count == 3 && strcmp(tensors[1].name, "fc.n") == 0 &&
        strcmp(tensors[1].dtype, "int64") == 0);
  CHECK(tensors[0].rank == 2 && tensors[0].shape[1] == 3 && tensors[0].bytes == 24);
  const statedict_value* values = statedict_values(file, &count);
  CHECK(count == 5 && strcmp(values[0].name, "epoch") == 0);
  CHECK(values[0].kind == STATEDICT_INTEGER && values[0].integer == 4);
  CHECK(values[1].kind == STATEDICT_REAL && values[1].real == 0.25);
  CHECK(values[2].kind == STATEDICT_TEXT && strcmp(values[2].text, "best") == 0);
  CHECK(values[3].kind == STATEDICT_BOOLEAN && values[3].integer == 1);
  CHECK(values[4].kind == STATEDICT_NONE);
}

static void loads_all_or_nothing(const statedict_checkpoint* file) {
  double w[6] = {0};
  int16_t n[2] = {0};
  statedict_tensor model[] = {{"fc.w", "float64", 2, kMatrix, w, sizeof w},
                              {"fc.n", "int8", 1, kPair, n, sizeof n}};
  EXPECT(statedict_load(file, model, 2, NULL), STATEDICT_ERROR_RANGE, "fc.n");
  model[1].name = "fc.m";
  EXPECT(statedict_load(file, model, 2, NULL), STATEDICT_ERROR_MISMATCH, "fc.m");
  CHECK(w[5] == 0);

  statedict_options options = STATEDICT_OPTIONS_INIT;
  options.allow_partial = 1;
  EXPECT(statedict_load(file, model, 2, &options), STATEDICT_ERROR_MISMATCH, "fc.n");
  options.allow_unused = 1;
  EXPECT(statedict_load(file, model, 2, &options), STATEDICT_OK, "missing: fc.m");
  CHECK(w[5] == 70000 && n[0] == 0);
  options.forbid_unused = 1;
  EXPECT(statedict_load(file, model, 2, &options), STATEDICT_ERROR_MISMATCH, "fc.n");

  options = (statedict_options)STATEDICT_OPTIONS_INIT;
  options.key = "fc";
  options.remap = (const char* const[]){"^n$", "count", NULL};
  options.exclude = (const char* const[]){"^w$", NULL};
  model[0].name = "w";
  model[1].name = "count";
  model[1].dtype = "int16";
  w[5] = 0;
  CHECK(statedict_load(file, model, 2, &options) == STATEDICT_OK && n[1] == 300 && w[5] == 0);
}

static void runs_a_recipe(const statedict_checkpoint* file) {
  float w[6] = {0};
  const statedict_tensor turned = {"turned", "float32", 2, (int64_t[]){3, 2}, w, sizeof w};
  statedict_options options = STATEDICT_OPTIONS_INIT;
  options.recipe =
      "{\"steps\": [{\"step\": \"transpose\", \"tensors\": \"w$\"},"
      "{\"step\": \"remap\", \"pattern\": \"^fc\\\\.w$\", \"to\": \"turned\"}]}";
  CHECK(statedict_load(file, &turned, 1, &options) == STATEDICT_OK && w[1] == 3 && w[2] == 1);
  options.reversed_recipe = 1;
  CHECK(statedict_save("c-api-back.pt", &turned, 1, NULL, 0, &options) == STATEDICT_OK);
  statedict_checkpoint* back = NULL;
  CHECK(statedict_open("c-api-back.pt", NULL, &back) == STATEDICT_OK);
  const statedict_tensor original = {"fc.w", "float32", 2, kMatrix, w, sizeof w};
  CHECK(statedict_load(back, &original, 1, NULL) == STATEDICT_OK && w[1] == 1 && w[3] == 3);
  statedict_close(back);
  options.recipe = "{\"steps\": [{\"step\": \"ad\"}]}";
  EXPECT(statedict_load(file, &turned, 1, &options), STATEDICT_ERROR_INVALID_ARGUMENT, "step 1");
}

static void compares(const statedict_checkpoint* file) {
  float w[] = {0, 1, 2, 3, 4.5F, 70000};
  statedict_tensor actual = {"fc.w", "float32", 2, kMatrix, w, sizeof w};
  EXPECT(statedict_compare(file, &actual, 1, -1, -1, NULL), STATEDICT_DIFFERENT, "[1, 1]");
  CHECK(statedict_compare(file, &actual, 1, 0, 0.5, NULL) == STATEDICT_OK);
  CHECK(statedict_compare(file, &actual, 0, 0, 0.5, NULL) == STATEDICT_DIFFERENT);
  actual.name = "typo";
  EXPECT(statedict_compare(file, &actual, 1, 0, 0.5, NULL), STATEDICT_DIFFERENT, "typo");
}

static void refuses_bad_arguments(const statedict_checkpoint* file) {
  float w[7];
  const statedict_tensor bad[] = {{NULL, "float32", 2, kMatrix, w, 24},
                                  {"fc.w", NULL, 2, kMatrix, w, 24},
                                  {"fc.w", "f32?", 2, kMatrix, w, 24},
                                  {"fc.w", "float32", 2, NULL, w, 24},
                                  {"fc.w", "float32", 2, kMatrix, NULL, 24},
                                  {"fc.w", "float32", 2, kMatrix, w, 23},
                                  {"fc.w", "float32", 2, kMatrix, (char*)w + 1, 24},
                                  {"fc.w", "float32", 2, (int64_t[]){-2, -3}, w, 24},
                                  {"fc.w", "float32", 2, (int64_t[]){INT64_MAX, 4}, w, SIZE_MAX}};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; ++i) {
    CHECK(statedict_load(file, &bad[i], 1, NULL) == STATEDICT_ERROR_INVALID_ARGUMENT);
    CHECK(statedict_save(kPath, &bad[i], 1, NULL, 0, NULL) == STATEDICT_ERROR_INVALID_ARGUMENT);
  }
  const statedict_options zeros = {0};
  statedict_checkpoint* other = NULL;
  EXPECT(statedict_open(kPath, &zeros, &other), STATEDICT_ERROR_INVALID_ARGUMENT,
         "STATEDICT_OPTIONS_INIT");
  EXPECT(statedict_open(NULL, NULL, &other), STATEDICT_ERROR_INVALID_ARGUMENT, "path");
  EXPECT(statedict_open(kPath, NULL, NULL), STATEDICT_ERROR_INVALID_ARGUMENT, "null");
  EXPECT(statedict_load(NULL, NULL, 0, NULL), STATEDICT_ERROR_INVALID_ARGUMENT, "checkpoint");
  statedict_close(other);
}

static void opens_bytes_and_finds_damage(const char* path) {
  static char bytes[1 << 16];
  FILE* const stream = fopen(path, "rb");
  CHECK(stream != NULL);
  const size_t size = fread(bytes, 1, sizeof bytes, stream);
  CHECK(fclose(stream) == 0);

  statedict_checkpoint* file = NULL;
  EXPECT(statedict_open_bytes(bytes, size / 2, NULL, &file), STATEDICT_ERROR_CORRUPT, "truncated");
  CHECK(file == NULL && statedict_open_bytes(bytes, size, NULL, &file) == STATEDICT_OK);
  char first[16];
  static float weight[12 * 120];
  const statedict_tensor tensor = {"fc1.weight",         "float32", 2,
                                   (int64_t[]){12, 120}, weight,    sizeof weight};
  statedict_options options = STATEDICT_OPTIONS_INIT;
  options.allow_unused = 1; /* It leaves the layer's bias. */
  CHECK(statedict_load(file, &tensor, 1, &options) == STATEDICT_OK);
  statedict_close(file);

  memcpy(first, weight, sizeof first);
  for (size_t at = 0; at + sizeof first <= size; ++at) {
    if (memcmp(bytes + at, first, sizeof first) == 0) bytes[at] ^= 1;
  }
  weight[0] = 5;
  CHECK(statedict_open_bytes(bytes, size, NULL, &file) == STATEDICT_OK);
  EXPECT(statedict_load(file, &tensor, 1, &options), STATEDICT_ERROR_CHECKSUM, "fc1.weight");
  CHECK(weight[0] == 5);
  statedict_close(file);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  saves();
  statedict_checkpoint* file = NULL;
  CHECK(statedict_open(kPath, NULL, &file) == STATEDICT_OK);
  lists(file);
  loads_all_or_nothing(file);
  runs_a_recipe(file);
  compares(file);
  refuses_bad_arguments(file);
  statedict_close(file);
  opens_bytes_and_finds_damage(argv[1]);
  return EXIT_SUCCESS;
}
