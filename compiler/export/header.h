/* Written by symgrad export, for $processor.
 *
 *     cc main.c $prefix.o -lm -pthread
 *
 * A function that gives an int gives a status, which ${prefix}_message explains. One thread at a
 * time may use an instance. Different instances may be used at once.
 */
#ifndef ${PREFIX}_SYMGRAD_H
#define ${PREFIX}_SYMGRAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The arrays of a run, dense and in row-major order. An output may overlap no other array. */
typedef struct ${prefix}_arrays {
$fields
} ${prefix}_arrays;

/* How many elements each has$at_most. */
$sizes
$lengths
/* An instance allocates this much to work in, and this much more for each thread. */
#define ${PREFIX}_WORKSPACE_BYTES $workspace_bytes
#define ${PREFIX}_THREAD_BYTES $thread_bytes

/* A positive status is a fault in the graph, such as an index out of range. */
enum {
$statuses
};

/* One copy of the parameters, and the memory that a run works in. */
typedef struct ${prefix}_instance ${prefix}_instance;

/* Makes an instance from a weights file, or from its contents. On failure, *instance is NULL. */
int ${prefix}_load(${prefix}_instance **instance, const char *path);
int ${prefix}_load_memory(${prefix}_instance **instance, const void *data, size_t bytes);

/* Writes the outputs and makes the updates, if there are any. On failure no parameter changes. */
int ${prefix}_run(${prefix}_instance *instance, const ${prefix}_arrays *arrays$lengths_parameter);

/* Writes a weights file with the parameters as they are now. On failure an old file stays whole. */
int ${prefix}_save(const ${prefix}_instance *instance, const char *path);

/* Copies a parameter out or in. Its name and its bytes are listed below. */
int ${prefix}_get(const ${prefix}_instance *instance, const char *name, void *data, size_t bytes);
int ${prefix}_set(${prefix}_instance *instance, const char *name, const void *data, size_t bytes);

/* An instance starts with one thread, the caller's. Results are the same with any number. */
int ${prefix}_set_threads(${prefix}_instance *instance, int threads);

void ${prefix}_free(${prefix}_instance *instance);

const char *${prefix}_message(int status);

typedef struct ${prefix}_tensor {
    const char *name; /* in UTF-8, and NULL at the end of a list */
    const char *dtype;
    int rank;
    size_t shape[$most_axes];
    size_t bytes;
} ${prefix}_tensor;

static const ${prefix}_tensor ${prefix}_inputs[] = {
$inputs
};

static const ${prefix}_tensor ${prefix}_outputs[] = {
$outputs
};

static const ${prefix}_tensor ${prefix}_parameters[] = {
$parameters
};

#ifdef __cplusplus
}
#endif

#endif
