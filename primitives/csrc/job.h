/* What the kernels are asked to do. Free of Python, so that tests can build it for other processors. */
#ifndef WC_JOB_H
#define WC_JOB_H

#include <stddef.h>
#include <stdint.h>

#include "compiler.h"

#define STEP 32 /* values that the kernels load, round and pack together */

enum { WC_F32, WC_F16, WC_BF16 };

typedef struct {
    void *data;
    size_t bytes;
} wc_buffer;

#define WC_MAX_LEVELS 256
#define WC_GUESSES 65536
#define WC_F16_BITS 11

/* A table's buffer is empty for integers. Otherwise it holds the levels, their codes and the guesses of tables.py. */
WC_INLINE size_t wc_level_count(wc_buffer table) { return table.bytes ? (table.bytes - WC_GUESSES) / 8 : 0; }

/* Codes of 4 bits are packed, and others take a byte each. With an empty result, only the scales are fitted. */
typedef struct {
    int dtype, bits, symmetric, fits_scale, decompresses, invert_scale, scale_bits;
    size_t outer, size, inner; /* one scale spans the middle axis */
    wc_buffer table, groups, scale, zero_point, result;
} wc_job;

/* Does one of `parts` disjoint shares of a checked job. Returns 0 if it met NaN or infinity. */
typedef int wc_kernel(const wc_job *job, size_t part, size_t parts);

#define WC_CANDIDATES 16
#define WC_MAX_SWEPT 256

/* A `Search` of search.py, on finite values. Codes of 4 bits are packed, and others take a byte each.
 * `candidates` has the three rows of `candidates_of`. */
typedef struct {
    int dtype, bits, symmetric;
    size_t rows, groups, size;
    float steps, splitter, largest_scale;
    wc_buffer values, factors, importance, candidates, table, scale, zero_point, codes;
} wc_search;

typedef void wc_search_kernel(const wc_search *search, size_t part, size_t parts);

/* A `Sweep` of sweep.py. `groups` holds int32, and the later buffers f32. */
typedef struct {
    int bits, symmetric;
    size_t inputs, outputs;
    wc_buffer table, groups, feedback, gains, pulls, scale, zero_point, wanted, errors, steps;
} wc_sweep;

typedef void wc_sweep_kernel(const wc_sweep *sweep);

typedef struct {
    const char *name;
    wc_kernel *run;
    wc_search_kernel *search;
    wc_sweep_kernel *sweep;
} wc_instruction_set;

#define WC_MAX_SETS 3

/* Lists those that this processor runs, fastest first, and returns their number. */
int wc_instruction_sets(wc_instruction_set found[WC_MAX_SETS]);

/* Returns NULL if the settings are valid and every buffer has exactly the size that they imply, else the fault. */
const char *wc_check(const wc_job *job);
const char *wc_check_search(const wc_search *search);
const char *wc_check_sweep(const wc_sweep *sweep);

extern const wc_instruction_set wc_portable, wc_avx2, wc_avx512, wc_neon;

#endif
