/* statedict's C API, for C99, older C++, -fno-exceptions and other languages.
 *
 * No exception leaves these functions. Text and paths are UTF-8. Any thread may call any function,
 * and several may use one checkpoint at once. Later releases add functions, statuses, kinds and
 * members of statedict_options, and change nothing else. */
#ifndef STATEDICT_STATEDICT_H
#define STATEDICT_STATEDICT_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility push(default)
#endif
#ifdef __cplusplus
extern "C" {
#endif

/** What a call gives. statedict_message has the details. */
typedef enum statedict_status {
  STATEDICT_OK = 0,
  STATEDICT_DIFFERENT = 1,         /**< statedict_compare found a difference. */
  STATEDICT_ERROR_IO = 2,          /**< The system refused to open, read or write. */
  STATEDICT_ERROR_UNSUPPORTED = 3, /**< It is no checkpoint that statedict handles. */
  STATEDICT_ERROR_CORRUPT = 4,     /**< The file is truncated or contradicts itself. */
  STATEDICT_ERROR_CHECKSUM = 5,    /**< The bytes differ from the file's own checksum. */
  STATEDICT_ERROR_NOT_FOUND = 6,   /**< There is no such key or tensor. */
  STATEDICT_ERROR_MISMATCH = 7,    /**< Names, shapes or types do not fit. */
  STATEDICT_ERROR_RANGE = 8,       /**< A value does not fit its integer buffer. */
  STATEDICT_ERROR_LIMIT = 9,       /**< The file costs too much, or memory ran out. */
  STATEDICT_ERROR_INVALID_ARGUMENT = 10,
  STATEDICT_ERROR_OTHER = 11,
  STATEDICT_NOTHING_NEW = 12 /**< statedict_update found no newer version. */
} statedict_status;

/** What the calling thread's last call with a status had to say: its error, its report, or its
 * notes, such as values that underflowed. It may be empty, and lasts until that thread's next call.
 */
const char* statedict_message(void);

/** Values in row-major order. */
typedef struct statedict_tensor {
  const char* name;     /**< Such as "fc1.weight". */
  const char* dtype;    /**< As in PyTorch: "float32", "bfloat16", "int8", "bool". */
  size_t rank;          /**< 0 for a scalar. */
  const int64_t* shape; /**< One extent for each axis. */
  void* data; /**< Aligned for the dtype. Null in a checkpoint's list. Only a load writes to it. */
  size_t bytes; /**< The size of `data`. Too few for the shape is an error. */
} statedict_tensor;

/** What a statedict_value holds. */
typedef enum statedict_kind {
  STATEDICT_NONE = 0,
  STATEDICT_BOOLEAN = 1,
  STATEDICT_INTEGER = 2,
  STATEDICT_REAL = 3,
  STATEDICT_TEXT = 4,
  STATEDICT_OTHER = 5 /**< `text` is how Python prints it, cut short if long. It cannot be saved. */
} statedict_kind;

/** A value that is no tensor. */
typedef struct statedict_value {
  const char* name;    /**< Such as "epoch". */
  statedict_kind kind; /**< Which of the next three holds it. */
  int64_t integer;     /**< Of an integer or a boolean. */
  double real;         /**< Of a real. In a checkpoint's list, an integer has it too. */
  const char* text;    /**< Of text, and of other kinds. */
} statedict_value;

/** Start with STATEDICT_OPTIONS_INIT, which gives the defaults; so does a null pointer. Each list
 * ends with a null pointer, and patterns are RE2's, unanchored. */
typedef struct statedict_options {
  size_t size;      /**< Of this struct, as the caller was compiled. */
  int no_verify;    /**< Ignore the file's checksums. */
  unsigned threads; /**< 0 means the CPUs that the process may use. */
  int dequantize;   /**< Opening gives a quantized model's weights as float32. */
  const char*
      key; /**< Use what lies under this key or dotted path. A load can find it by itself. */
  const char* const* include; /**< Keep only names that match. */
  const char* const* exclude; /**< Drop names that match. */
  const char* const* remap;   /**< A pattern, its replacement, the next pattern, and so on. */
  int allow_partial;          /**< A load leaves alone the tensors that the file lacks. */
  int forbid_unused;          /**< A load fails if the file has more tensors. */
  const char* dtype;          /**< A save rounds floating-point tensors to this type. */
  int no_overwrite;           /**< A save fails if the path exists. */
  const char* recipe;  /**< The JSON text of steps, which run after the filters and remaps. */
  int reversed_recipe; /**< Undo its steps instead. */
  int allow_unused;    /**< A load may leave tensors over even within the model's own modules. */
} statedict_options;

/* clang-format off */
/** The default options. */
#define STATEDICT_OPTIONS_INIT {sizeof(statedict_options), 0, 0, 0, NULL, NULL, NULL, NULL, 0, 0, NULL, 0, NULL, 0, 0}
/* clang-format on */

/** An open file, or a part of one. */
typedef struct statedict_checkpoint statedict_checkpoint;

/** Opens a file or a folder of any format, and reads no tensor. After an error, `*opened` is null.
 */
statedict_status statedict_open(const char* path, const statedict_options* options,
                                statedict_checkpoint** opened);
/** Opens bytes without copying them. They must stay as they are until the checkpoint is closed. */
statedict_status statedict_open_bytes(const void* bytes, size_t size,
                                      const statedict_options* options,
                                      statedict_checkpoint** opened);
/** Closes a checkpoint. A null pointer is fine. */
void statedict_close(statedict_checkpoint* checkpoint);

/** Its tensors, in the file's order. The list lasts until the checkpoint is closed. */
const statedict_tensor* statedict_tensors(const statedict_checkpoint* checkpoint, size_t* count);
/** Its values that are no tensors, in the same way. */
const statedict_value* statedict_values(const statedict_checkpoint* checkpoint, size_t* count);

/** The same tensors as they are stored. A quantized one has its block type, such as "Q4_K", for its
 * dtype, and the size of its blocks. statedict_save takes such a tensor too. */
const statedict_tensor* statedict_stored_tensors(const statedict_checkpoint* checkpoint,
                                                 size_t* count);
/** Gives one of those with its data, which is read-only and lasts until the checkpoint is closed.
 * It is a mapping of the file if it lies there in one run, and else a copy. */
statedict_status statedict_map(const statedict_checkpoint* checkpoint, const char* name,
                               statedict_tensor* tensor);

/** This and the next three each open another checkpoint, which you close, and read no tensor.
 * What a file carries beside its tensors, such as GGUF's keys. statedict_values lists it, and
 * statedict_load reads a list of numbers. */
statedict_status statedict_metadata(const statedict_checkpoint* checkpoint,
                                    statedict_checkpoint** opened);
/** The model's config.json, in the same way. */
statedict_status statedict_config(const statedict_checkpoint* checkpoint,
                                  statedict_checkpoint** opened);
/** What the key, filters, recipe and dtype of the options make of it. */
statedict_status statedict_transformed(const statedict_checkpoint* checkpoint,
                                       const statedict_options* options,
                                       statedict_checkpoint** opened);
/** The checkpoint with [begin, end) of an axis of the tensors that match a pattern. */
statedict_status statedict_slice(const statedict_checkpoint* checkpoint, const char* tensors,
                                 int64_t axis, int64_t begin, int64_t end,
                                 statedict_checkpoint** opened);

/** Fills each tensor from the checkpoint's of that name, converted to its dtype. After an error,
 * none has changed, unless the message says that the model is partly written. */
statedict_status statedict_load(const statedict_checkpoint* checkpoint,
                                const statedict_tensor* tensors, size_t count,
                                const statedict_options* options);

/** Writes a dict in the format that the path's extension names. Whatever happens, the path then
 * holds the whole old file or the whole new one. */
statedict_status statedict_save(const char* path, const statedict_tensor* tensors,
                                size_t tensor_count, const statedict_value* values,
                                size_t value_count, const statedict_options* options);

/** Compares each tensor with the reference's of that name. Elements are close if
 * |actual - expected| <= atol + rtol * |expected|; a negative tolerance stands for that of
 * torch.testing.assert_close. The message says how the tensors differ. */
statedict_status statedict_compare(const statedict_checkpoint* reference,
                                   const statedict_tensor* tensors, size_t count, double rtol,
                                   double atol, const statedict_options* options);

/** From now on, a path may be a URL. This function is in the library statedict_remote. */
void statedict_allow_urls(void);

/** One reader's place in a channel. One thread uses it at a time. */
typedef struct statedict_subscriber statedict_subscriber;

/** Subscribes to the channel of that name among this machine's processes. */
statedict_status statedict_subscribe_shared(const char* name, statedict_subscriber** subscriber);
/** Subscribes to the channel in a folder, or at a URL. */
statedict_status statedict_subscribe_stored(const char* path, statedict_subscriber** subscriber);
/** Waits up to `seconds` for a newer version, and loads it as statedict_load does. It gives
 * STATEDICT_NOTHING_NEW if there is none. `version` may be null. */
statedict_status statedict_update(statedict_subscriber* subscriber, const statedict_tensor* tensors,
                                  size_t count, double seconds, const statedict_options* options,
                                  uint64_t* version);
/** Ends a subscriber. A null pointer is fine. */
void statedict_unsubscribe(statedict_subscriber* subscriber);

#ifdef __cplusplus
}
#endif
#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility pop
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
