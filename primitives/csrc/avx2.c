#include "job.h"

#ifdef WC_X86
#include <immintrin.h>

#define TARGET WC_TARGET("avx2,f16c,fma")
#define INLINE WC_INLINE TARGET
#define LANES 8
#define BITS _mm256_castps_si256
#define FLOATS _mm256_castsi256_ps

typedef __m256 vec;

INLINE vec load_f32(const void *p) { return _mm256_loadu_ps(p); }
INLINE vec load_f16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
INLINE vec load_bf16(const void *p) { return FLOATS(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(p)), 16)); }
INLINE void store_f32(void *p, vec x) { _mm256_storeu_ps(p, x); }
INLINE vec splat(float x) { return _mm256_set1_ps(x); }
INLINE vec add(vec a, vec b) { return _mm256_add_ps(a, b); }
INLINE vec subtract(vec a, vec b) { return _mm256_sub_ps(a, b); }
INLINE vec multiply(vec a, vec b) { return _mm256_mul_ps(a, b); }
INLINE vec divide(vec a, vec b) { return _mm256_div_ps(a, b); }
INLINE vec clamp(vec x, vec low, vec high) { return _mm256_min_ps(_mm256_max_ps(x, low), high); }
INLINE vec minimum(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec add_exact(vec sum, vec a, vec b) { return _mm256_fmadd_ps(a, b, sum); }
INLINE vec nearest(vec x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vec max_signed(vec a, vec b) { return FLOATS(_mm256_max_epi32(BITS(a), BITS(b))); }
INLINE vec max_unsigned(vec a, vec b) { return FLOATS(_mm256_max_epu32(BITS(a), BITS(b))); }

INLINE vec forked(vec place, vec x, vec bound) {
    return FLOATS(_mm256_sub_epi32(_mm256_add_epi32(BITS(place), BITS(place)), BITS(_mm256_cmp_ps(x, bound, _CMP_GT_OQ))));
}
INLINE vec one_of_8(const float *entries, vec place) { return _mm256_permutevar8x32_ps(load_f32(entries), BITS(place)); }
INLINE vec one_of_16(const float *entries, vec place) {
    return _mm256_blendv_ps(one_of_8(entries, place), one_of_8(entries + 8, place), FLOATS(_mm256_slli_epi32(BITS(place), 28)));
}

INLINE uint32_t fold_unsigned(vec x) {
    __m128i m = _mm_max_epu32(_mm256_castsi256_si128(BITS(x)), _mm256_extracti128_si256(BITS(x), 1));
    m = _mm_max_epu32(m, _mm_shuffle_epi32(m, 0x4e));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(m, _mm_shuffle_epi32(m, 0xb1)));
}

/* Signed maxima start from zero, so no lane is negative. */
INLINE uint32_t fold_signed(vec x) { return fold_unsigned(x); }

#include "halves.h"

INLINE void range_of_halves(const uint8_t *values, size_t count, int dtype, uint32_t *positive, uint32_t *negative) {
    __m256i above = _mm256_setzero_si256(), below = above;
    for (const uint8_t *end = values + 2 * count; values < end; values += 2 * STEP)
        WC_UNROLL(2) for (int v = 0; v < 2; v++) {
            __m256i x = _mm256_loadu_si256((const __m256i *)values + v);
            above = _mm256_max_epi16(above, x), below = _mm256_max_epu16(below, x);
        }
    fold_halves(above, below, dtype, positive, negative);
}

/* The low byte of each code, in order. */
INLINE __m256i to_bytes(const vec x[4]) {
    __m256i low = _mm256_packs_epi32(_mm256_cvtps_epi32(x[0]), _mm256_cvtps_epi32(x[1]));
    __m256i high = _mm256_packs_epi32(_mm256_cvtps_epi32(x[2]), _mm256_cvtps_epi32(x[3]));
    __m256i byte = _mm256_set1_epi16(255);
    __m256i mixed = _mm256_packus_epi16(_mm256_and_si256(low, byte), _mm256_and_si256(high, byte));
    return _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE void store_bytes(void *p, const vec x[4]) { _mm256_storeu_si256(p, to_bytes(x)); }

INLINE void store_nibbles(void *p, const vec x[4]) {
    __m256i low = _mm256_packs_epi32(_mm256_cvtps_epi32(x[0]), _mm256_cvtps_epi32(x[1]));
    __m256i high = _mm256_packs_epi32(_mm256_cvtps_epi32(x[2]), _mm256_cvtps_epi32(x[3]));
    __m256i nibbles = _mm256_and_si256(_mm256_packs_epi16(low, high), _mm256_set1_epi8(15));
    __m256i pairs = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(0x1001));
    __m128i front = _mm256_castsi256_si128(pairs), back = _mm256_extracti128_si256(pairs, 1);
    _mm_storeu_si128(p, _mm_packus_epi16(_mm_unpacklo_epi32(front, back), _mm_unpackhi_epi32(front, back)));
}

#include "kernel.h"
#include "search.h"
#include "sweep.h"

const wc_instruction_set wc_avx2 = {"avx2", run_job, run_search, run_sweep};
#endif
