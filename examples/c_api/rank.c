/* Takes one rank's rows of a GGUF model, as blocks and without a copy, and saves them.
 *
 *   rank MODEL RANK RANKS OUT */
#include <statedict/statedict.h>
#include <stdio.h>
#include <stdlib.h>

static int failed(statedict_status status) {
  if (*statedict_message() != '\0') fprintf(stderr, "%s\n", statedict_message());
  return status != STATEDICT_OK;
}

static int save_blocks(const statedict_checkpoint* part, const char* path) {
  size_t count = 0;
  const statedict_tensor* const listed = statedict_stored_tensors(part, &count);
  statedict_tensor* const mapped = calloc(count + 1, sizeof *mapped);
  int has_failed = mapped == NULL;
  for (size_t i = 0; i < count && !has_failed; ++i) {
    has_failed = failed(statedict_map(part, listed[i].name, &mapped[i]));
    /* An engine would now run its kernels on mapped[i].data. */
    printf("%s: %s, %lu bytes\n", listed[i].name, listed[i].dtype, (unsigned long)listed[i].bytes);
  }
  has_failed = has_failed || failed(statedict_save(path, mapped, count, NULL, 0, NULL));
  free(mapped);
  return has_failed;
}

int main(int argc, char** argv) {
  if (argc != 5) return fputs("usage: rank MODEL RANK RANKS OUT\n", stderr), 2;
  char recipe[256];
  snprintf(
      recipe, sizeof recipe,
      "{\"steps\": [{\"step\": \"shard\", \"tensors\": \"(attn_[qkv]|ffn_(up|gate))[.]weight\","
      " \"axis\": 0, \"rank\": %ld, \"ranks\": %ld}]}",
      strtol(argv[2], NULL, 10), strtol(argv[3], NULL, 10));
  statedict_options options = STATEDICT_OPTIONS_INIT;
  options.recipe = recipe;

#ifdef WITH_URLS
  statedict_allow_urls();
#endif
  statedict_checkpoint* model = NULL;
  statedict_checkpoint* part = NULL;
  const int has_failed = failed(statedict_open(argv[1], NULL, &model)) ||
                         failed(statedict_transformed(model, &options, &part)) ||
                         save_blocks(part, argv[4]);
  statedict_close(part);
  statedict_close(model);
  return has_failed;
}
