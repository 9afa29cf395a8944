/* convjit's C API. docs/api.md is its manual, and docs/problems.md has the syntax of problems. */
#ifndef CONVJIT_CONVJIT_H
#define CONVJIT_CONVJIT_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>

/* Of this header. cj_version gives that of the library. */
#define CJ_VERSION_MAJOR 0
#define CJ_VERSION_MINOR 1
#define CJ_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum cj_status {
  CJ_SUCCESS = 0,
  CJ_INVALID = 1,     /* the request has no meaning */
  CJ_UNSUPPORTED = 2, /* it has one, but this build or this machine cannot serve it */
  CJ_OUT_OF_MEMORY = 3,
  CJ_DEVICE_ERROR = 4,
  CJ_INTERNAL_ERROR = 5 /* a bug in convjit */
} cj_status;

/* Why this thread's latest failing call failed. The text lasts until its next failure. */
const char* cj_last_error(void);
const char* cj_version(void);

/* Code for one problem. It is immutable: any number of threads may run it, each with its own scratch. */
typedef struct cj_kernel cj_kernel;

/* Compiles a problem, or finds it in the cache. `options` may be NULL. On failure *kernel is NULL. */
cj_status cj_compile(const char* problem, const char* options, cj_kernel** kernel);
/* Accepts NULL. */
void cj_release(cj_kernel* kernel);

/* Queries give NULL, 0 or -1 for a NULL kernel or an index out of range, and set cj_last_error.
   The pointers that they return last as long as the kernel. */

/* The canonical spelling. */
const char* cj_kernel_problem(const cj_kernel* kernel);
const char* cj_kernel_schedule(const cj_kernel* kernel);
/* Where the schedule is from: "option", "model" or "record FILE:LINE". */
const char* cj_kernel_origin(const cj_kernel* kernel);
/* The back end that made it, after any fallback. */
const char* cj_kernel_backend(const cj_kernel* kernel);
/* Kernels with the same id can use each other's `packed`. On the CPU, cj_run refuses any other. */
uint64_t cj_packed_id(const cj_kernel* kernel);
/* The number of the GPU whose memory it takes, or -1 for the CPU. */
int cj_kernel_device(const cj_kernel* kernel);

typedef enum cj_role {
  CJ_ROLE_NONE = 0,
  CJ_ROLE_INPUT = 1,
  CJ_ROLE_CONSTANT = 2, /* an input that only cj_prepare reads */
  CJ_ROLE_OUTPUT = 3,
  CJ_ROLE_PACKED = 4,
  CJ_ROLE_SCRATCH = 5
} cj_role;

typedef enum cj_type {
  CJ_TYPE_NONE = 0,
  CJ_TYPE_BYTES = 1, /* also a tensor of u8 */
  CJ_TYPE_F32 = 2,
  CJ_TYPE_F64 = 3,
  CJ_TYPE_I64 = 4,
  CJ_TYPE_F16 = 5,
  CJ_TYPE_BF16 = 6,
  CJ_TYPE_I32 = 7,
  CJ_TYPE_U64 = 8,
  CJ_TYPE_BOOL = 9, /* a byte that is 0 or 1 */
  CJ_TYPE_I8 = 10
} cj_type;

/* Inputs come first, then outputs, then `packed` if there is one, and `scratch` last. */
int cj_argument_count(const cj_kernel* kernel);
const char* cj_argument_name(const cj_kernel* kernel, int index);
int cj_argument_index(const cj_kernel* kernel, const char* name);
size_t cj_argument_bytes(const cj_kernel* kernel, int index);
cj_role cj_argument_role(const cj_kernel* kernel, int index);
cj_type cj_argument_type(const cj_kernel* kernel, int index);
int cj_argument_rank(const cj_kernel* kernel, int index);
/* The logical extents, whatever the layout. An argument of bytes has one: its size. The columns and the values of
   a sparse tensor have the tensor's, and no bytes. */
const int64_t* cj_argument_shape(const cj_kernel* kernel, int index);
/* The distance in elements between neighbours along each of those dimensions. For blocked channels it is the distance
   from block to block. Along an extent of 1 it has no effect, and is what NCHW or NHWC would have there. */
const int64_t* cj_argument_strides(const cj_kernel* kernel, int index);
/* The channels in a block, which lie side by side: 8 or 16 in a blocked layout, and else 1. */
int cj_argument_block(const cj_kernel* kernel, int index);

typedef void (*cj_task)(void* closure, int64_t index);
/* Calls task(closure, i) once for each i from 0 to count - 1, in any order and on any threads, and
   returns when all those calls have. */
typedef void (*cj_parallel_for)(void* context, int64_t count, cj_task task, void* closure);

/* An arena of host or device memory, for one thread at a time. */
typedef struct cj_workspace cj_workspace;

/* Later releases may add fields at its end, for which zero is the default. */
typedef struct cj_execution {
  size_t size;                  /* sizeof(cj_execution) */
  cj_parallel_for parallel_for; /* NULL for OpenMP */
  void* context;                /* passed to parallel_for */
  void* stream;                 /* a CUstream or cudaStream_t, on which a GPU kernel is enqueued */
  cj_workspace* workspace;      /* lends the scratch of a call that brings none; may be NULL */
} cj_execution;

/* `arguments` has one pointer for each argument. One that has no bytes, or that the call does not use,
   may be NULL. So may `scratch`, which convjit then lends. `packed` and `scratch` are aligned to 64
   bytes. `how` may be NULL: a GPU kernel then runs on the default stream, and the call waits for it. */

/* Fills `packed` from the constant arguments. */
cj_status cj_prepare(const cj_kernel* kernel, void* const* arguments, const cj_execution* how);
cj_status cj_run(const cj_kernel* kernel, void* const* arguments, const cj_execution* how);

/* A network of ONNX's operators; docs/models.md is its manual. Any number of threads may use one. */
typedef struct cj_model cj_model;

typedef struct cj_shape {
  int rank;
  const int64_t* extents;
} cj_shape;

/* These three make a model: from an ONNX file, from its bytes, or empty. On failure *model is NULL. */
cj_status cj_model_read(const char* path, cj_model** model);
cj_status cj_model_parse(const void* bytes, size_t size, cj_model** model);
cj_status cj_model_create(int opset, cj_model** model);
/* Accepts NULL. Its kernels outlive it. */
void cj_model_release(cj_model* model);

/* These four add to a model that was created empty, in any order, until it is compiled or asked about. */

/* A rank or an extent of -1 is left open. With CJ_ROLE_CONSTANT, only cj_prepare reads the input. */
cj_status cj_model_add_input(cj_model* model, const char* name, cj_type type, cj_shape shape, cj_role role);
/* It copies the elements. */
cj_status cj_model_add_constant(cj_model* model, const char* name, cj_type type, cj_shape shape, const void* elements);
/* A name that is left out is NULL. `attributes` may be NULL, or is as in "strides=2,2 auto_pad=SAME_UPPER". */
cj_status cj_model_add_node(cj_model* model, const char* op, const char* const* inputs, int input_count,
                            const char* const* outputs, int output_count, const char* attributes);
cj_status cj_model_add_output(cj_model* model, const char* name);

/* These two are for a host that runs some of a model's nodes itself. It adds all of them, each after those that it
   reads, and declares what it knows of their results. A node that it wants to keep gets an empty `op`. `report` then
   gets each node's number, and that of its part or else -1 and the cause. A part can run as a model of its own. Unless
   `takes_all`, it must also be expected to gain. */
cj_status cj_model_declare(cj_model* model, const char* name, cj_type type, cj_shape shape);
typedef void (*cj_verdict)(void* context, int node, int part, const char* cause);
cj_status cj_model_partition(const cj_model* model, int takes_all, cj_verdict report, void* context);

/* On failure these give -1, NULL, CJ_TYPE_NONE or a rank of -1. What they point to lasts as long as the model. */
int cj_model_input_count(const cj_model* model);
const char* cj_model_input_name(const cj_model* model, int index);
cj_type cj_model_input_type(const cj_model* model, int index);
cj_shape cj_model_input_shape(const cj_model* model, int index);
int cj_model_output_count(const cj_model* model);
const char* cj_model_output_name(const cj_model* model, int index);

/* `shapes` has one for each input, or is NULL for those that the model declares. The kernel's arguments are the inputs,
   the outputs, `packed` and `scratch`. Unless the model has constant inputs, cj_run may be given NULL for `packed`. */
cj_status cj_model_compile(const cj_model* model, const cj_shape* shapes, const char* options, cj_kernel** kernel);

/* Tuning records serve later calls of cj_compile. A kernel that exists never changes, so its `packed` stays valid
   with it; one that is compiled afterwards may have another cj_packed_id. */

/* Adds a file's records to those that are loaded, which at first are those of CONVJIT_DB. */
cj_status cj_records_load(const char* path);
/* Searches for up to `seconds` in another process, and loads the record. Unless `path` is NULL, the record is
   appended to that file. There is no search if a current record is loaded or in the file. */
cj_status cj_tune(const char* problem, const char* options, double seconds, const char* path);
void cj_records_clear(void);
/* What this thread's latest cj_records_load, cj_tune or cj_compile skipped, one note to a line. Records of other
   hardware and those that no longer build are noted by cj_compile. The text lasts until the next of these calls. */
const char* cj_last_notes(void);

/* GPU memory, for callers with no allocator of their own. The copies return when the bytes are there.
   They follow the default stream: wait for a non-blocking one first. */
cj_status cj_device_allocate(int device, size_t bytes, void** memory);
/* Accepts NULL. */
void cj_device_free(int device, void* memory);
cj_status cj_device_upload(int device, void* memory, const void* host, size_t bytes);
cj_status cj_device_download(int device, void* host, const void* memory, size_t bytes);

/* `options` may be NULL, or have device=N, limit=BYTES and check=1. On failure *workspace is NULL. */
cj_status cj_workspace_create(const char* name, const char* options, cj_workspace** workspace);
/* Accepts NULL. */
void cj_workspace_release(cj_workspace* workspace);
/* Scopes nest. The end of one leaves room for the most that was in use within it. */
cj_status cj_workspace_enter(cj_workspace* workspace);
cj_status cj_workspace_leave(cj_workspace* workspace);
/* Aligned to 64 bytes, until the innermost open scope ends. */
cj_status cj_workspace_allocate(cj_workspace* workspace, size_t bytes, void** memory);
/* Copies *memory into the innermost scope of `to`, and points it at the copy. `how` is as for cj_run. */
cj_status cj_workspace_move(cj_workspace* from, cj_workspace* to, void** memory, size_t bytes, const cj_execution* how);
/* Fails unless the bytes are in an open scope of this workspace. */
cj_status cj_workspace_check(const cj_workspace* workspace, const void* memory, size_t bytes);
/* The most bytes that have been in use, and how often it has asked the system for memory. */
size_t cj_workspace_peak_bytes(const cj_workspace* workspace);
size_t cj_workspace_allocations(const cj_workspace* workspace);

/* The cache drops the kernels that were asked for longest ago. A dropped kernel lives until it is released. */
void cj_cache_set_limit(size_t bytes);
void cj_cache_clear(void);
size_t cj_cache_bytes(void);

/* Later releases may add fields at the ends of these three. */
typedef struct cj_stage_statistics {
  const char* name;
  int is_preparation; /* it belongs to cj_prepare */
  uint64_t calls;
  double seconds;
} cj_stage_statistics;

typedef struct cj_kernel_statistics {
  const char *problem, *options, *schedule;
  uint64_t cache_hits, cache_misses, cache_evictions;
  double compile_seconds;
  uint64_t calls, dense_calls, sparse_calls; /* of cj_run; a sparse one followed the non-zeros */
  double seconds;                            /* in those calls' stages */
  size_t stage_count;
  const cj_stage_statistics* const* stages;
} cj_kernel_statistics;

typedef struct cj_statistics {
  uint64_t cache_hits, cache_misses, cache_evictions, fallbacks;
  double compile_seconds;
  size_t kernel_count;
  const cj_kernel_statistics* const* kernels;
} cj_statistics;

/* The totals are always counted. Each kernel's figures are counted only while this is on. */
void cj_statistics_enable(int is_on);
void cj_statistics_reset(void);
/* Makes a copy, which lasts until it is released. */
cj_status cj_statistics_read(const cj_statistics** statistics);
/* Accepts NULL. */
void cj_statistics_release(const cj_statistics* statistics);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
