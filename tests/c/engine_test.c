/* What an engine needs of the C API. Its argument is the folder tests/stored/v3. */
#include <statedict/statedict.h>
#include <string.h>

#include "check.h"

static const char* in_folder(const char* folder, const char* name) {
  static char path[4096];
  CHECK(snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path);
  return path;
}

static const statedict_value* value_named(const statedict_checkpoint* file, const char* name) {
  size_t count = 0;
  const statedict_value* const values = statedict_values(file, &count);
  size_t at = 0;
  while (at < count && strcmp(values[at].name, name) != 0) ++at;
  CHECK(at < count);
  return &values[at];
}

static void reads_settings(const char* folder) {
  statedict_checkpoint* file = NULL;
  statedict_checkpoint* settings = NULL;
  CHECK(statedict_open(in_folder(folder, "llama.gguf"), NULL, &file) == STATEDICT_OK);
  CHECK(statedict_metadata(file, &settings) == STATEDICT_OK);
  statedict_close(file);
  CHECK(strcmp(value_named(settings, "general.architecture")->text, "llama") == 0);
  statedict_close(settings);

  CHECK(statedict_open(in_folder(folder, "interrupted"), NULL, &file) == STATEDICT_OK);
  CHECK(statedict_config(file, &settings) == STATEDICT_OK);
  CHECK(value_named(settings, "v")->integer == 1);
  statedict_close(settings);
  statedict_close(file);
}

static void maps_a_slice(const char* folder) {
  statedict_checkpoint* file = NULL;
  statedict_checkpoint* part = NULL;
  statedict_tensor tensor;
  CHECK(statedict_open(in_folder(folder, "channel"), NULL, &file) == STATEDICT_OK);
  CHECK(statedict_slice(file, "^w$", 0, 1, 3, &part) == STATEDICT_OK);
  CHECK(statedict_map(part, "w", &tensor) == STATEDICT_OK);
  CHECK(tensor.bytes == 4 && memcmp(tensor.data, (int16_t[]){1, 2}, 4) == 0);
  CHECK(statedict_map(part, "absent", &tensor) == STATEDICT_ERROR_NOT_FOUND);
  statedict_close(part);
  statedict_close(file);
}

static void follows_a_channel(const char* folder) {
  static int16_t w[2000];
  const statedict_tensor model = {"w", "int16", 1, (int64_t[]){2000}, w, sizeof w};
  statedict_options options = STATEDICT_OPTIONS_INIT;
  options.allow_unused = 1;
  statedict_subscriber* subscriber = NULL;
  uint64_t version = 0;
  CHECK(statedict_subscribe_stored(in_folder(folder, "channel"), &subscriber) == STATEDICT_OK);
  CHECK(statedict_update(subscriber, &model, 1, 0, &options, &version) == STATEDICT_OK);
  CHECK(version == 2 && w[0] == -300);
  CHECK(statedict_update(subscriber, &model, 1, 0, &options, NULL) == STATEDICT_NOTHING_NEW);
  statedict_unsubscribe(subscriber);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  reads_settings(argv[1]);
  maps_a_slice(argv[1]);
  follows_a_channel(argv[1]);
  statedict_checkpoint* file = NULL;
  CHECK(statedict_open("http://127.0.0.1:1/a.pt", NULL, &file) == STATEDICT_ERROR_UNSUPPORTED);
  CHECK(strstr(statedict_message(), "statedict_allow_urls") != NULL);
  return EXIT_SUCCESS;
}
