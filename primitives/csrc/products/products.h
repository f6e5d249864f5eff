/* Matrix products on the units that multiply faster than f32 does. Each lays its operands out in panels of rows.
 *
 * The integer units cut each row into blocks, and each block is scaled to a fixed length and rounded to 16 bits. By the
 * Cauchy-Schwarz inequality no sum of products then leaves 32 bits. The rounding error is about that of f16, and all
 * of them give the same bits. AMX rounds to bf16. */
#ifndef WC_PRODUCTS_H
#define WC_PRODUCTS_H

#include "../job.h"

#define WC_PANEL 16           /* rows that are packed together */
#define WC_DEEPEST 1024       /* values in a block of any unit */
#define WC_DEEPEST_INTEGERS 512

/* A strided view, of which one axis is contiguous. A product sums over the depth. Strides are in bytes. */
typedef struct {
    void *data;
    int dtype;
    size_t rows, depth;
    ptrdiff_t row_stride, depth_stride;
} wc_matrix;

/* Rows of 4-bit or 8-bit codes, in groups of a multiple of 16. Each group has a scale and a zero point. */
typedef struct {
    const uint8_t *codes;
    const float *scale, *zero_point;
    int bits, is_signed;
    size_t rows, depth, groups;
} wc_codes;

/* One block of some panels. */
typedef struct {
    uint8_t *data;
    size_t stride, depth;
} wc_panels;

typedef struct {
    const char *name;
    size_t deepest, multiple; /* of a block's depth */
    size_t header_bytes;      /* of a panel's block, which also takes two bytes a value */
    /* The matrix is no deeper than the block. The rest of the panels is zero. */
    void (*pack)(const wc_matrix *matrix, int is_right, wc_panels panels);
    /* Writes, or adds, `left @ right.T` to an f32 matrix whose rows are contiguous. Its depth counts its columns. */
    void (*multiply)(wc_panels left, wc_panels right, const wc_matrix *result, int adds);
} wc_unit;

extern const wc_unit wc_unit_avx2, wc_unit_avx_vnni, wc_unit_avx512_vnni, wc_unit_amx;

#define WC_MAX_UNITS 4

/* Lists those that this processor runs, fastest first, and returns their number. */
int wc_units(const wc_unit *found[WC_MAX_UNITS]);

size_t wc_panel_bytes(const wc_unit *unit, size_t depth);

/* As a left operand, which serves any number of products. */
void wc_pack(const wc_unit *unit, const wc_matrix *matrix, uint8_t *panels);

/* The right operand is the matrix or else the codes, and is packed as it is read. Returns 0 if memory is lacking. */
int wc_multiply(const wc_unit *unit, uint8_t *left, const wc_matrix *right, const wc_codes *codes,
                const wc_matrix *result, int adds);

/* The codes from `row` and `start` on, as many as fill the f32 matrix. */
void wc_decode(const wc_codes *codes, size_t row, size_t start, const wc_matrix *values);

/* To an f32 matrix of the same shape, whose rows are contiguous. */
void wc_widen(const wc_matrix *matrix, const wc_matrix *values);

/* A panel's block is two halves of eight rows. Each is eight scales and then the rows' values in pairs. */
void wc_pack_integers(const wc_matrix *matrix, int is_right, wc_panels panels);

WC_INLINE size_t least(size_t a, size_t b) { return a < b ? a : b; }
WC_INLINE size_t wc_value_bytes(int dtype) { return dtype == WC_F32 ? 4 : 2; }

WC_INLINE uint8_t *wc_at(const wc_matrix *m, size_t row, size_t depth) {
    return (uint8_t *)m->data + (ptrdiff_t)row * m->row_stride + (ptrdiff_t)depth * m->depth_stride;
}

#endif
