/* The product of blocks of 16-bit integers, for every unit that has one.
 *
 * The including file defines TARGET, INLINE, the tile's ROWS and VECTORS, the HALVES of panels that fill a vector,
 * the type `ints`, and:
 *   no_ints, splat_pair, load_pairs      zero, one pair in every lane, and a pair of each row of some halves
 *   add_products                         adds each lane's two products to its total
 *   add_scaled                           adds the totals, times the scales of their row and columns, to f32 sums
 */
#include <string.h>

#define COLUMNS (8 * HALVES * VECTORS)

/* The half that holds a row. Past the last row the last half stands in, and its sums are dropped. */
INLINE const uint8_t *half_of(wc_panels panels, size_t row, size_t rows) {
    row = least(row, rows - 1);
    return panels.data + row / WC_PANEL * panels.stride + row / 8 % 2 * (32 + 16 * panels.depth);
}

/* `left` points at the first of the rows' scales. */
INLINE void add_tile(const uint8_t *left, const uint8_t *const *right, size_t depth, uint8_t *sums, ptrdiff_t stride,
                     int adds) {
    ints total[ROWS][VECTORS];
    WC_UNROLL(8) for (int row = 0; row < ROWS; row++)
        WC_UNROLL(4) for (int v = 0; v < VECTORS; v++) total[row][v] = no_ints();
    for (size_t run = 32; run < 32 + 16 * depth; run += 128)
        WC_UNROLL(4) for (size_t at = run; at < run + 128; at += 32) {
            ints x[VECTORS];
            WC_UNROLL(4) for (int v = 0; v < VECTORS; v++) x[v] = load_pairs(right + HALVES * v, at);
            WC_UNROLL(8) for (int row = 0; row < ROWS; row++) {
                int32_t bits;
                memcpy(&bits, left + at + 4 * row, 4);
                ints pair = splat_pair(bits);
                WC_UNROLL(4) for (int v = 0; v < VECTORS; v++) {
                    total[row][v] = add_products(total[row][v], pair, x[v]);
                    WC_IN_A_REGISTER(total[row][v]);
                }
            }
        }
    WC_UNROLL(8) for (int row = 0; row < ROWS; row++) {
        float scale;
        memcpy(&scale, left + 4 * row, 4);
        WC_UNROLL(4) for (int v = 0; v < VECTORS; v++)
            add_scaled(sums + row * stride + 32 * HALVES * v, total[row][v], scale, load_pairs(right + HALVES * v, 0), adds);
    }
}

static TARGET void multiply(wc_panels left, wc_panels right, const wc_matrix *result, int adds) {
    const size_t run = 128; /* rows of the left operand, which stay in the second cache */
    for (size_t first = 0; first < result->rows; first += run)
        for (size_t column = 0; column < result->depth; column += COLUMNS) {
            const uint8_t *halves[HALVES * VECTORS];
            for (size_t i = 0; i < HALVES * VECTORS; i++) halves[i] = half_of(right, column + 8 * i, result->depth);
            size_t bytes = 4 * least(COLUMNS, result->depth - column);
            for (size_t row = first; row < least(first + run, result->rows); row += ROWS) {
                size_t rows = least(ROWS, result->rows - row);
                int is_whole = rows == ROWS && bytes == 4 * COLUMNS;
                float edge[ROWS][COLUMNS];
                if (!is_whole) memset(edge, 0, sizeof edge);
                for (size_t i = 0; i < rows; i++) {
                    const uint8_t *own = wc_at(result, row + i, column);
                    WC_PREFETCH(own), WC_PREFETCH(own + bytes / 2), WC_PREFETCH(own + bytes - 4);
                    if (adds && !is_whole) memcpy(edge[i], own, bytes);
                }
                add_tile(half_of(left, row, result->rows) + row % 8 * 4, halves, left.depth,
                         is_whole ? wc_at(result, row, column) : (uint8_t *)edge,
                         is_whole ? result->row_stride : (ptrdiff_t)sizeof *edge, adds);
                for (size_t i = 0; i < rows && !is_whole; i++) memcpy(wc_at(result, row + i, column), edge[i], bytes);
            }
        }
}
