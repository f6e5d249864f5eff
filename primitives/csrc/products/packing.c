/* Rounds blocks to 16-bit integers, and widens floats and integer codes. It needs AVX2. */
#include "products.h"

#ifdef WC_X86
#include <immintrin.h>
#include <math.h>
#include <string.h>

#define TARGET WC_TARGET("avx2,f16c,fma")
#define INLINE WC_INLINE TARGET
#define LENGTH 32700.0f /* of a scaled block, with room for its rounding */

INLINE __m256 load_eight(const uint8_t *from, int dtype) {
    if (dtype == WC_F32) return _mm256_loadu_ps((const float *)from);
    __m128i bits = _mm_loadu_si128((const __m128i *)from);
    return dtype == WC_F16 ? _mm256_cvtph_ps(bits) : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

/* Sixteen values. */
INLINE void load_all(const uint8_t *from, int dtype, __m256 x[2]) {
    x[0] = load_eight(from, dtype), x[1] = load_eight(from + 8 * wc_value_bytes(dtype), dtype);
}

/* Those past `count` are zero. */
INLINE void load(const uint8_t *from, int dtype, size_t count, __m256 x[2]) {
    uint8_t spare[64];
    if (count < 16) from = memcpy(memset(spare, 0, sizeof spare), from, count * wc_value_bytes(dtype));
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
INLINE void pack_rows(const wc_matrix *m, int dtype, size_t first, size_t depth, uint8_t *block) {
    WC_ALIGNED float values[8][WC_DEEPEST_INTEGERS + 16];
    float scales[8], factors[8];
    size_t size = wc_value_bytes(dtype);
    ptrdiff_t ahead = first + 16 <= m->rows ? 8 * m->row_stride : 0;
    for (size_t row = 0; row < 8; row++) {
        size_t count = first + row < m->rows ? m->depth : 0;
        const uint8_t *from = wc_at(m, count ? first + row : 0, 0);
        __m256 x[2], squares[2] = {_mm256_setzero_ps(), _mm256_setzero_ps()};
        size_t k = 0;
        for (; k + 16 <= count; k += 16) {
            WC_PREFETCH(from + k * size + ahead);
            load_all(from + k * size, dtype, x), keep(x, &values[row][k], squares);
        }
        if (k < count) load(from + k * size, dtype, count - k, x), keep(x, &values[row][k], squares), k += 16;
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
INLINE void pack_columns(const wc_matrix *m, int dtype, size_t first, size_t count, size_t depth, uint8_t *halves[2]) {
    WC_ALIGNED float values[WC_DEEPEST_INTEGERS][16];
    float scales[16];
    size_t present = m->depth;
    __m256 x[2], squares[2] = {_mm256_setzero_ps(), _mm256_setzero_ps()};
    for (size_t k = 0; k < present; k++) {
        const uint8_t *line = wc_at(m, first, k);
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

INLINE void pack_as(const wc_matrix *m, int dtype, wc_panels to) {
    for (size_t first = 0; first < m->rows; first += WC_PANEL, to.data += to.stride) {
        uint8_t *halves[2] = {to.data, to.data + 32 + 16 * to.depth};
        if (m->depth_stride == (ptrdiff_t)wc_value_bytes(dtype))
            for (size_t half = 0; half < 2; half++) pack_rows(m, dtype, first + 8 * half, to.depth, halves[half]);
        else if (first + WC_PANEL <= m->rows) pack_columns(m, dtype, first, WC_PANEL, to.depth, halves);
        else pack_columns(m, dtype, first, m->rows - first, to.depth, halves);
    }
}

TARGET void wc_pack_integers(const wc_matrix *m, int is_right, wc_panels to) {
    if (m->dtype == WC_F32) pack_as(m, WC_F32, to);
    if (m->dtype == WC_F16) pack_as(m, WC_F16, to);
    if (m->dtype == WC_BF16) pack_as(m, WC_BF16, to);
}

INLINE void store(const __m256 x[2], size_t count, uint8_t *to) {
    if (count == 16) memcpy(to, x, 64);
    else memcpy(to, x, count * 4);
}

INLINE void transpose(__m256 x[8]) {
    __m256 y[8];
    WC_UNROLL(4) for (int i = 0; i < 8; i += 2) y[i] = _mm256_unpacklo_ps(x[i], x[i + 1]), y[i + 1] = _mm256_unpackhi_ps(x[i], x[i + 1]);
    WC_UNROLL(4) for (int n = 0; n < 4; n++) {
        int from = n / 2 * 4 + n % 2;
        x[2 * n] = _mm256_shuffle_ps(y[from], y[from + 2], 0x44), x[2 * n + 1] = _mm256_shuffle_ps(y[from], y[from + 2], 0xee);
    }
    WC_UNROLL(4) for (int i = 0; i < 4; i++)
        y[i] = _mm256_permute2f128_ps(x[i], x[i + 4], 0x20), y[i + 4] = _mm256_permute2f128_ps(x[i], x[i + 4], 0x31);
    WC_UNROLL(8) for (int i = 0; i < 8; i++) x[i] = y[i];
}

/* Sixteen rows by sixteen, where the rows lie side by side. */
INLINE void widen_square(const wc_matrix *m, int dtype, size_t first, size_t start, const wc_matrix *values) {
    size_t rows = least(16, m->rows - first), count = least(16, m->depth - start);
    if (rows == 16 && count == 16) {
        const wc_matrix from = *m, to = *values;
        for (size_t k = start; k < start + 16; k += 8)
            for (size_t row = first; row < first + 16; row += 8) {
                __m256 x[8];
                WC_UNROLL(8) for (size_t i = 0; i < 8; i++) x[i] = load_eight(wc_at(&from, row, k + i), dtype);
                transpose(x);
                WC_UNROLL(8) for (size_t i = 0; i < 8; i++) _mm256_storeu_ps((float *)wc_at(&to, row + i, k), x[i]);
            }
        return;
    }
    for (size_t k = start; k < start + count; k++) {
        __m256 x[2];
        load(wc_at(m, first, k), dtype, rows, x);
        for (size_t row = 0; row < rows; row++) memcpy(wc_at(values, first + row, k), (float *)x + row, 4);
    }
}

INLINE void widen_as(const wc_matrix *m, int dtype, const wc_matrix *values) {
    const size_t run = 64; /* of the depth, whose lines and pages stay in the caches */
    if (m->depth_stride != (ptrdiff_t)wc_value_bytes(dtype)) {
        for (size_t begin = 0; begin < m->depth; begin += run)
            for (size_t first = 0; first < m->rows; first += 16)
                for (size_t start = begin; start < least(begin + run, m->depth); start += 16)
                    widen_square(m, dtype, first, start, values);
        return;
    }
    for (size_t row = 0; row < m->rows; row++)
        for (size_t k = 0; k < m->depth; k += 16) {
            __m256 x[2];
            load(wc_at(m, row, k), dtype, m->depth - k, x);
            store(x, least(16, m->depth - k), wc_at(values, row, k));
        }
}

TARGET void wc_widen(const wc_matrix *m, const wc_matrix *values) {
    if (m->dtype == WC_F32) widen_as(m, WC_F32, values);
    if (m->dtype == WC_F16) widen_as(m, WC_F16, values);
    if (m->dtype == WC_BF16) widen_as(m, WC_BF16, values);
}

/* With the sign's bit flipped, a signed code is an unsigned one that much larger. */
INLINE void decode_run(const uint8_t *codes, int bits, int sign, float scale, float zero_point, size_t count, float *values) {
    __m256 step = _mm256_set1_ps(scale), zero = _mm256_set1_ps(zero_point + (float)sign);
    for (size_t k = 0; k < count; k += 16, codes += 2 * bits, values += 16) {
        __m128i x = bits == 8 ? _mm_loadu_si128((const __m128i *)codes) : _mm_loadl_epi64((const __m128i *)codes);
        if (bits == 4) x = _mm_and_si128(_mm_unpacklo_epi8(x, _mm_srli_epi16(x, 4)), _mm_set1_epi8(15));
        x = _mm_xor_si128(x, _mm_set1_epi8((char)sign));
        WC_UNROLL(2) for (int v = 0; v < 2; v++, x = _mm_srli_si128(x, 8)) {
            __m256 levels = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(x));
            _mm256_storeu_ps(values + 8 * v, _mm256_mul_ps(_mm256_sub_ps(levels, zero), step));
        }
    }
}

TARGET void wc_decode(const wc_codes *c, size_t first, size_t start, const wc_matrix *values) {
    size_t size = c->depth / c->groups, end = start + values->depth, row_bytes = c->depth * (size_t)c->bits / 8;
    int sign = c->is_signed << (c->bits - 1);
    for (size_t row = first; row < first + values->rows; row++)
        for (size_t at = start, group = start / size; at < end; at = ++group * size) {
            const uint8_t *codes = c->codes + row * row_bytes + at * (size_t)c->bits / 8;
            size_t count = least((group + 1) * size, end) - at, place = row * c->groups + group;
            float *to = (float *)wc_at(values, row - first, at - start);
            WC_PREFETCH((uintptr_t)codes + 4 * row_bytes);
            if (c->bits == 4) decode_run(codes, 4, sign, c->scale[place], c->zero_point[place], count, to);
            else decode_run(codes, 8, sign, c->scale[place], c->zero_point[place], count, to);
        }
}
#endif
