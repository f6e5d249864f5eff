#include "products.h"

#ifdef WC_X86
#include <immintrin.h>
#include <math.h>
#include <string.h>

#define TARGET WC_TARGET("avx2,f16c,fma")
#define INLINE WC_INLINE TARGET
#define LENGTH 32700.0f /* of a scaled block, with room for its rounding */
#define RUN 128         /* rows of the left operand whose sums stay in the first cache */

INLINE size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* Sixteen values. */
INLINE void load_all(const uint8_t *from, int dtype, __m256 x[2]) {
    WC_UNROLL(2) for (int v = 0; v < 2; v++) {
        if (dtype == WC_F32) {
            x[v] = _mm256_loadu_ps((const float *)(from + 32 * v));
        } else {
            __m128i bits = _mm_loadu_si128((const __m128i *)(from + 16 * v));
            x[v] = dtype == WC_F16 ? _mm256_cvtph_ps(bits)
                                   : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
        }
    }
}

/* Those past `count` are zero. */
INLINE void load(const uint8_t *from, int dtype, size_t count, __m256 x[2]) {
    uint8_t spare[64];
    if (count < 16) from = memcpy(memset(spare, 0, sizeof spare), from, count * (dtype == WC_F32 ? 4 : 2));
    load_all(from, dtype, x);
}

INLINE void keep(const __m256 x[2], float to[16], __m256 squares[2]) {
    WC_UNROLL(2) for (int v = 0; v < 2; v++) {
        squares[v] = _mm256_fmadd_ps(x[v], x[v], squares[v]);
        _mm256_storeu_ps(to + 8 * v, x[v]);
    }
}

/* What one step of a block is worth. NaN and infinity carry through it into the product. */
static float scale_of(float squares, const float *values, size_t stride, size_t count) {
    if (squares > 1e-30f && squares < 1e30f) return sqrtf(squares) / LENGTH;
    double exact = 0;
    for (size_t i = 0; i < count; i++) exact += (double)values[i * stride] * values[i * stride];
    return exact < 1e-64 ? 0.0f : (float)(sqrt(exact) / LENGTH);
}

INLINE __m256 inverse(__m256 scale) {
    return _mm256_and_ps(_mm256_div_ps(_mm256_set1_ps(1), scale), _mm256_cmp_ps(scale, _mm256_setzero_ps(), _CMP_GT_OQ));
}

INLINE __m256i steps_of(const float *values, __m256 factor) {
    return _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(values), factor));
}

/* Eight rows of one block, each contiguous. */
INLINE void pack_rows(const wc_matrix *m, int dtype, size_t first, size_t start, size_t depth, uint8_t *block) {
    WC_ALIGNED float values[8][WC_DEEPEST + 16];
    float scales[8], factors[8];
    size_t present = least(depth, m->depth - start), size = dtype == WC_F32 ? 4 : 2;
    ptrdiff_t ahead = first + 16 <= m->rows ? 8 * m->row_stride : 0;
    for (size_t row = 0; row < 8; row++) {
        size_t count = first + row < m->rows ? present : 0;
        const uint8_t *from = (const uint8_t *)m->data + (count ? (ptrdiff_t)(first + row) * m->row_stride : 0);
        __m256 x[2], squares[2] = {_mm256_setzero_ps(), _mm256_setzero_ps()};
        size_t k = 0;
        for (; k + 16 <= count; k += 16) {
            WC_PREFETCH(from + (start + k) * size + ahead);
            load_all(from + (start + k) * size, dtype, x), keep(x, &values[row][k], squares);
        }
        if (k < count) load(from + (start + k) * size, dtype, count - k, x), keep(x, &values[row][k], squares), k += 16;
        if (k < depth) memset(&values[row][k], 0, (depth - k) * 4);
        __m256 sum = _mm256_add_ps(squares[0], squares[1]);
        sum = _mm256_add_ps(sum, _mm256_permute2f128_ps(sum, sum, 1));
        sum = _mm256_hadd_ps(sum, sum);
        scales[row] = scale_of(_mm256_cvtss_f32(_mm256_hadd_ps(sum, sum)), values[row], 1, count);
    }
    memcpy(block, scales, 32);
    _mm256_storeu_ps(factors, inverse(_mm256_loadu_ps(scales)));
    __m256i *pairs = (__m256i *)(block + 32);
    for (size_t k = 0; k < depth; k += 16, pairs += 8) {
        __m256i x[8], y[8];
        WC_UNROLL(8) for (int row = 0; row < 8; row++) {
            __m256 factor = _mm256_set1_ps(factors[row]);
            x[row] = _mm256_packs_epi32(steps_of(&values[row][k], factor), steps_of(&values[row][k + 8], factor));
        }
        WC_UNROLL(4) for (int i = 0; i < 8; i += 2)
            y[i] = _mm256_unpacklo_epi32(x[i], x[i + 1]), y[i + 1] = _mm256_unpackhi_epi32(x[i], x[i + 1]);
        /* The pack above has put pairs 0, 1, 4 and 5 in the low lane, and the others in the high one. */
        WC_UNROLL(2) for (int i = 0; i < 2; i++) {
            x[0] = _mm256_unpacklo_epi64(y[i], y[i + 2]), x[1] = _mm256_unpacklo_epi64(y[i + 4], y[i + 6]);
            x[2] = _mm256_unpackhi_epi64(y[i], y[i + 2]), x[3] = _mm256_unpackhi_epi64(y[i + 4], y[i + 6]);
            _mm256_storeu_si256(pairs + 4 * i, _mm256_permute2x128_si256(x[0], x[1], 0x20));
            _mm256_storeu_si256(pairs + 4 * i + 1, _mm256_permute2x128_si256(x[2], x[3], 0x20));
            _mm256_storeu_si256(pairs + 4 * i + 2, _mm256_permute2x128_si256(x[0], x[1], 0x31));
            _mm256_storeu_si256(pairs + 4 * i + 3, _mm256_permute2x128_si256(x[2], x[3], 0x31));
        }
    }
}

/* A whole panel of one block, where the rows lie side by side. */
INLINE void pack_columns(const wc_matrix *m, int dtype, size_t first, size_t count, size_t start, size_t depth,
                         uint8_t *halves[2]) {
    WC_ALIGNED float values[WC_DEEPEST][16];
    float scales[16];
    size_t present = least(depth, m->depth - start);
    const uint8_t *from = (const uint8_t *)m->data + first * (dtype == WC_F32 ? 4 : 2);
    __m256 x[2], squares[2] = {_mm256_setzero_ps(), _mm256_setzero_ps()};
    for (size_t k = 0; k < present; k++) {
        const uint8_t *line = from + (ptrdiff_t)(start + k) * m->depth_stride;
        if (first + 32 < m->rows) WC_PREFETCH(line + 64);
        load(line, dtype, count, x), keep(x, values[k], squares);
    }
    memset(values + present, 0, (depth - present) * sizeof *values);
    for (int v = 0; v < 2; v++) _mm256_storeu_ps(scales + 8 * v, squares[v]);
    for (size_t row = 0; row < 16; row++)
        scales[row] = scale_of(scales[row], (const float *)values + row, 16, row < count ? present : 0);
    for (int v = 0; v < 2; v++) {
        __m256 factor = inverse(_mm256_loadu_ps(scales + 8 * v));
        __m256i *pairs = (__m256i *)((uint8_t *)memcpy(halves[v], scales + 8 * v, 32) + 32);
        for (size_t k = 0; k < depth; k += 2) {
            __m256i odd = _mm256_slli_epi32(steps_of(&values[k + 1][8 * v], factor), 16);
            _mm256_storeu_si256(pairs++, _mm256_blend_epi16(steps_of(&values[k][8 * v], factor), odd, 0xaa));
        }
    }
}

INLINE void pack_as(const wc_matrix *m, int dtype, uint8_t *panels) {
    size_t depth = wc_block_depth(m->depth), half = wc_panel_bytes(m->depth) / 2, bytes = wc_block_bytes(m->depth);
    if (m->depth_stride == (dtype == WC_F32 ? 4 : 2)) {
        for (size_t first = 0; first < (m->rows + 15) / 16 * 16; first += 8)
            for (size_t block = 0; block * bytes < half; block++)
                pack_rows(m, dtype, first, block * depth, depth, panels + first / 8 * half + block * bytes);
        return;
    }
    for (size_t block = 0; block * bytes < half; block++)
        for (size_t first = 0; first < m->rows; first += 16) {
            uint8_t *own = panels + first / 8 * half + block * bytes, *halves[2] = {own, own + half};
            if (first + 16 <= m->rows) pack_columns(m, dtype, first, 16, block * depth, depth, halves);
            else pack_columns(m, dtype, first, m->rows - first, block * depth, depth, halves);
        }
}

TARGET void wc_pack(const wc_matrix *m, uint8_t *panels) {
    if (m->dtype == WC_F32) pack_as(m, WC_F32, panels);
    if (m->dtype == WC_F16) pack_as(m, WC_F16, panels);
    if (m->dtype == WC_BF16) pack_as(m, WC_BF16, panels);
}

/* Four rows of one block by sixteen. `left` points at the first of their scales. */
INLINE void add_tile(const uint8_t *left, const uint8_t *right, size_t half, size_t bytes, float sums[4][16]) {
    const uint8_t *columns[2] = {right, right + half};
    __m256i total[4][2];
    WC_UNROLL(4) for (int row = 0; row < 4; row++) total[row][0] = total[row][1] = _mm256_setzero_si256();
    for (size_t run = 32; run < bytes; run += 256)
        WC_UNROLL(8) for (size_t at = run; at < run + 256; at += 32) {
            __m256i x[2];
            WC_UNROLL(2) for (int v = 0; v < 2; v++) x[v] = _mm256_loadu_si256((const __m256i *)(columns[v] + at));
            WC_UNROLL(4) for (int row = 0; row < 4; row++) {
                int32_t pair;
                memcpy(&pair, left + at + 4 * row, 4);
                WC_UNROLL(2) for (int v = 0; v < 2; v++) {
                    total[row][v] = _mm256_add_epi32(total[row][v], _mm256_madd_epi16(_mm256_set1_epi32(pair), x[v]));
                    WC_IN_A_REGISTER(total[row][v]);
                }
            }
        }
    WC_UNROLL(4) for (int row = 0; row < 4; row++) {
        float scale;
        memcpy(&scale, left + 4 * row, 4);
        WC_UNROLL(2) for (int v = 0; v < 2; v++) {
            __m256 x = _mm256_mul_ps(_mm256_cvtepi32_ps(total[row][v]), _mm256_loadu_ps((const float *)columns[v]));
            _mm256_storeu_ps(&sums[row][8 * v], _mm256_fmadd_ps(x, _mm256_set1_ps(scale), _mm256_loadu_ps(&sums[row][8 * v])));
        }
    }
}

INLINE void store(uint8_t *to, const float sums[16], size_t count, int adds) {
    __m256 x[2] = {_mm256_setzero_ps(), _mm256_setzero_ps()};
    if (adds) load(to, WC_F32, count, x);
    for (int v = 0; v < 2; v++) x[v] = _mm256_add_ps(x[v], _mm256_loadu_ps(sums + 8 * v));
    if (count == 16) memcpy(to, x, 64);
    else memcpy(to, x, count * 4);
}

TARGET void wc_multiply(const uint8_t *left, const uint8_t *right, size_t depth, const wc_matrix *result, int adds) {
    size_t half = wc_panel_bytes(depth) / 2, bytes = wc_block_bytes(depth);
    WC_ALIGNED float sums[RUN][16];
    for (size_t first = 0; first < result->rows; first += RUN)
        for (size_t column = 0; column < result->depth; column += 16) {
            size_t rows = least(RUN, result->rows - first);
            uint8_t *corner = (uint8_t *)result->data + (ptrdiff_t)first * result->row_stride + column * 4;
            memset(sums, 0, (rows + 3) / 4 * 4 * sizeof *sums);
            for (size_t block = 0; block < half; block += bytes)
                for (size_t row = 0; row < rows; row += 4) {
                    for (size_t next = row; block + bytes == half && next < least(row + 4, rows); next++)
                        WC_PREFETCH(corner + (ptrdiff_t)next * result->row_stride);
                    const uint8_t *own = left + (first + row) / 8 * half + block + row % 8 * 4;
                    add_tile(own, right + column / 8 * half + block, half, bytes, sums + row);
                }
            for (size_t row = 0; row < rows; row++)
                store(corner + (ptrdiff_t)row * result->row_stride, sums[row], least(16, result->depth - column), adds);
        }
}

TARGET void wc_decode(const uint8_t *codes, int bits, int is_signed, const float *scale, const float *zero_point,
                      size_t groups, size_t size, float *values) {
    int sign = is_signed << (bits - 1); /* with this bit flipped, a signed code is an unsigned one that much larger */
    for (size_t group = 0; group < groups; group++) {
        __m256 step = _mm256_set1_ps(scale[group]), zero = _mm256_set1_ps(zero_point[group] + (float)sign);
        for (size_t k = 0; k < size; k += 16, codes += 2 * bits, values += 16) {
            __m128i x = bits == 8 ? _mm_loadu_si128((const __m128i *)codes) : _mm_loadl_epi64((const __m128i *)codes);
            if (bits == 4) x = _mm_and_si128(_mm_unpacklo_epi8(x, _mm_srli_epi16(x, 4)), _mm_set1_epi8(15));
            x = _mm_xor_si128(x, _mm_set1_epi8((char)sign));
            WC_UNROLL(2) for (int v = 0; v < 2; v++, x = _mm_srli_si128(x, 8)) {
                __m256 levels = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(x));
                _mm256_storeu_ps(values + 8 * v, _mm256_mul_ps(_mm256_sub_ps(levels, zero), step));
            }
        }
    }
}
#endif
