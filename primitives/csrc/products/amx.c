/* Products in bf16 on AMX. A panel's block is tiles of 32 values from each of its rows.
 * A left tile has a line for each row. A right tile is its transpose, with pairs of values as the elements. */
#include "products.h"

#ifdef WC_BUILDS_AMX
#include <immintrin.h>

#define TARGET WC_TARGET("avx512f,avx512bw,avx512vl,avx512bf16,amx-tile,amx-bf16")
#define INLINE WC_INLINE TARGET
#define TILE_DEPTH 32
#define LINE 64
#define TILE_BYTES (WC_PANEL * LINE)
#define SIDE (2 * WC_PANEL) /* of the sums that four tiles hold */

INLINE __mmask16 first_lanes(size_t count) { return (__mmask16)((1u << least(count, 16)) - 1); }

/* Two runs of sixteen values as bf16, side by side. Those outside the masks are zero. */
INLINE __m512i rounded(const uint8_t *low, __mmask16 low_mask, const uint8_t *high, __mmask16 high_mask, int dtype) {
    if (dtype == WC_F32)
        return (__m512i)_mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(high_mask, high), _mm512_maskz_loadu_ps(low_mask, low));
    __m256i a = _mm256_maskz_loadu_epi16(low_mask, low), b = _mm256_maskz_loadu_epi16(high_mask, high);
    if (dtype == WC_F16) return (__m512i)_mm512_cvtne2ps_pbh(_mm512_cvtph_ps(b), _mm512_cvtph_ps(a));
    return _mm512_inserti64x4(_mm512_castsi256_si512(a), b, 1);
}

INLINE void transpose(__m512i x[16]) {
    __m512i y[16];
    WC_UNROLL(8) for (int i = 0; i < 16; i += 2)
        y[i] = _mm512_unpacklo_epi32(x[i], x[i + 1]), y[i + 1] = _mm512_unpackhi_epi32(x[i], x[i + 1]);
    WC_UNROLL(4) for (int i = 0; i < 16; i += 4) {
        x[i] = _mm512_unpacklo_epi64(y[i], y[i + 2]), x[i + 1] = _mm512_unpackhi_epi64(y[i], y[i + 2]);
        x[i + 2] = _mm512_unpacklo_epi64(y[i + 1], y[i + 3]), x[i + 3] = _mm512_unpackhi_epi64(y[i + 1], y[i + 3]);
    }
    WC_UNROLL(8) for (int n = 0; n < 8; n++) {
        int i = n / 4 * 8 + n % 4;
        y[i] = _mm512_shuffle_i32x4(x[i], x[i + 4], 0x88), y[i + 4] = _mm512_shuffle_i32x4(x[i], x[i + 4], 0xdd);
    }
    WC_UNROLL(8) for (int i = 0; i < 8; i++)
        x[i] = _mm512_shuffle_i32x4(y[i], y[i + 8], 0x88), x[i + 8] = _mm512_shuffle_i32x4(y[i], y[i + 8], 0xdd);
}

INLINE void store_tile(__m512i x[16], int turns, uint8_t *tile) {
    if (turns) transpose(x);
    WC_UNROLL(16) for (int line = 0; line < 16; line++) _mm512_storeu_si512(tile + line * LINE, x[line]);
}

/* Where each row is contiguous. */
INLINE void pack_rows(const wc_matrix *m, int dtype, int is_right, wc_panels to) {
    size_t size = wc_value_bytes(dtype);
    for (size_t first = 0; first < m->rows; first += WC_PANEL, to.data += to.stride)
        for (size_t k = 0; k < to.depth; k += TILE_DEPTH) {
            size_t count = k < m->depth ? m->depth - k : 0;
            __mmask16 low = first_lanes(count), high = first_lanes(count - least(count, 16));
            __m512i x[16];
            WC_UNROLL(16) for (size_t row = 0; row < 16; row++) {
                uintptr_t from = (uintptr_t)wc_at(m, least(first + row, m->rows - 1), 0) + k * size;
                WC_PREFETCH_FAR(from + (uintptr_t)(WC_PANEL * m->row_stride));
                if (dtype == WC_F32) WC_PREFETCH_FAR(from + LINE + (uintptr_t)(WC_PANEL * m->row_stride));
                x[row] = rounded((const uint8_t *)from, low, (const uint8_t *)(from + 16 * size), high, dtype);
            }
            store_tile(x, is_right, to.data + k / TILE_DEPTH * TILE_BYTES);
        }
}

/* Where the rows lie side by side. */
INLINE void pack_columns(const wc_matrix *m, int dtype, int is_right, wc_panels to) {
    static const uint16_t in_pairs[32] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                          8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    __m512i order = _mm512_loadu_si512(in_pairs);
    for (size_t k = 0; k < to.depth; k += TILE_DEPTH)
        for (size_t first = 0; first < m->rows; first += WC_PANEL) {
            __mmask16 rows = first_lanes(m->rows - first);
            __m512i x[16];
            WC_UNROLL(16) for (size_t pair = 0; pair < 16; pair++) {
                size_t even = k + 2 * pair, odd = even + 1;
                const uint8_t *low = wc_at(m, first, least(even, m->depth - 1)), *high = wc_at(m, first, least(odd, m->depth - 1));
                __m512i both = rounded(low, even < m->depth ? rows : 0, high, odd < m->depth ? rows : 0, dtype);
                WC_PREFETCH_FAR((uintptr_t)low + (uintptr_t)(TILE_DEPTH * m->depth_stride));
                WC_PREFETCH_FAR((uintptr_t)high + (uintptr_t)(TILE_DEPTH * m->depth_stride));
                x[pair] = _mm512_permutexvar_epi16(order, both);
            }
            store_tile(x, !is_right, to.data + first / WC_PANEL * to.stride + k / TILE_DEPTH * TILE_BYTES);
        }
}

INLINE void pack_as(const wc_matrix *m, int dtype, int is_right, wc_panels to) {
    if (m->depth_stride == (ptrdiff_t)wc_value_bytes(dtype)) pack_rows(m, dtype, is_right, to);
    else pack_columns(m, dtype, is_right, to);
}

static TARGET void pack(const wc_matrix *m, int is_right, wc_panels to) {
    if (m->dtype == WC_F32) pack_as(m, WC_F32, is_right, to);
    if (m->dtype == WC_F16) pack_as(m, WC_F16, is_right, to);
    if (m->dtype == WC_BF16) pack_as(m, WC_BF16, is_right, to);
}

INLINE void configure_tiles(void) {
    WC_ALIGNED uint8_t config[64] = {1};
    for (int tile = 0; tile < 8; tile++) config[16 + 2 * tile] = LINE, config[48 + tile] = WC_PANEL;
    WC_STORES_DONE(config);
    _tile_loadconfig(config);
}

/* Past the last row the last panel stands in, and its sums are dropped. */
INLINE const uint8_t *panel_of(wc_panels panels, size_t row, size_t rows) {
    return panels.data + least(row, rows - 1) / WC_PANEL * panels.stride;
}

/* The sums of two panels by two. Meanwhile it fetches their place in the result, and the panels that come `next`. */
INLINE void sum_tiles(wc_panels left, wc_panels right, const wc_matrix *result, size_t row, size_t column, uintptr_t next,
                      float sums[SIDE][SIDE]) {
    const uint8_t *upper = panel_of(left, row, result->rows), *lower = panel_of(left, row + WC_PANEL, result->rows);
    const uint8_t *first = panel_of(right, column, result->depth), *second = panel_of(right, column + WC_PANEL, result->depth);
    uintptr_t place = (uintptr_t)wc_at(result, row, column);
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (size_t at = 0; at < left.depth / TILE_DEPTH * TILE_BYTES; at += TILE_BYTES) {
        _tile_loadd(4, upper + at, LINE);
        _tile_stream_loadd(6, first + at, LINE);
        _tile_dpbf16ps(0, 4, 6);
        _tile_stream_loadd(7, second + at, LINE);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, lower + at, LINE);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
        WC_UNROLL(3) for (int line = 0; line < 3; line++) WC_PREFETCH_FAR(place + (uintptr_t)(line * (LINE - 2)));
        place += (uintptr_t)result->row_stride;
        WC_UNROLL(2) for (int line = 0; line < 2; line++) {
            WC_PREFETCH_FAR(next + at + (uintptr_t)(line * LINE));
            WC_PREFETCH_FAR(next + left.stride + at + (uintptr_t)(line * LINE));
        }
    }
    _tile_stored(0, &sums[0][0], sizeof *sums);
    _tile_stored(1, &sums[0][WC_PANEL], sizeof *sums);
    _tile_stored(2, &sums[WC_PANEL][0], sizeof *sums);
    _tile_stored(3, &sums[WC_PANEL][WC_PANEL], sizeof *sums);
}

INLINE void store_sums(float sums[SIDE][SIDE], const wc_matrix *result, size_t row, size_t column, int adds) {
    for (size_t half = 0; half < SIDE && column + half < result->depth; half += 16) {
        __mmask16 lanes = first_lanes(result->depth - column - half);
        for (size_t i = 0; i < least(SIDE, result->rows - row); i++) {
            uint8_t *to = wc_at(result, row + i, column + half);
            __m512 x = _mm512_load_ps(&sums[i][half]);
            _mm512_mask_storeu_ps(to, lanes, adds ? _mm512_add_ps(x, _mm512_maskz_loadu_ps(lanes, to)) : x);
        }
    }
}

static TARGET void multiply(wc_panels left, wc_panels right, const wc_matrix *result, int adds) {
    WC_ALIGNED float sums[SIDE][SIDE];
    configure_tiles();
    for (size_t row = 0; row < result->rows; row += SIDE)
        for (size_t column = 0; column < result->depth; column += SIDE) {
            uintptr_t next = (uintptr_t)panel_of(left, row + SIDE, result->rows) + column / SIDE % 8 * 2 * LINE;
            sum_tiles(left, right, result, row, column, next, sums);
            store_sums(sums, result, row, column, adds);
        }
    _tile_release();
}

const wc_unit wc_unit_amx = {"amx", WC_DEEPEST, TILE_DEPTH, 0, pack, multiply};
#endif
