/* Matrix products in 16-bit integers, of which AVX2 multiplies twice as many a cycle as it does floats.
 *
 * Each row is cut into blocks, and each block is scaled to a fixed length and rounded. By the Cauchy-Schwarz
 * inequality no sum of products then leaves 32 bits. The rounding error is about that of f16. */
#ifndef WC_PRODUCTS_H
#define WC_PRODUCTS_H

#include "../job.h"

#define WC_PANEL 16      /* rows that are packed together */
#define WC_DEEPEST 512   /* values in a block */

/* A strided view. The depth is the axis that a product sums over. Strides are in bytes. */
typedef struct {
    void *data;
    int dtype;
    size_t rows, depth;
    ptrdiff_t row_stride, depth_stride;
} wc_matrix;

/* A panel is two halves of eight rows. In each, a block is eight scales and then the rows' values in pairs. */
WC_INLINE size_t wc_blocks(size_t depth) { return (depth + WC_DEEPEST - 1) / WC_DEEPEST; }
WC_INLINE size_t wc_block_depth(size_t depth) { return ((depth - 1) / wc_blocks(depth) / 16 + 1) * 16; }
WC_INLINE size_t wc_block_bytes(size_t depth) { return 32 + 16 * wc_block_depth(depth); }
WC_INLINE size_t wc_panel_bytes(size_t depth) { return 2 * wc_blocks(depth) * wc_block_bytes(depth); }

/* One of the matrix's axes must be contiguous. */
void wc_pack(const wc_matrix *matrix, uint8_t *panels);

/* Writes, or adds, `left @ right.T` to an f32 matrix whose rows are contiguous. Its depth counts its columns. */
void wc_multiply(const uint8_t *left, const uint8_t *right, size_t depth, const wc_matrix *result, int adds);

/* Groups of a multiple of 16 codes, of 4 or 8 bits, as f32. Each has a scale and a zero point in f32. */
void wc_decode(const uint8_t *codes, int bits, int is_signed, const float *scale, const float *zero_point, size_t groups,
               size_t size, float *values);

#endif
