#include "job.h"

#ifdef WC_X86
#include <immintrin.h>

#define TARGET WC_TARGET("avx512f,avx512bw,f16c")
#define INLINE WC_INLINE TARGET
#define LANES 16
#define BITS _mm512_castps_si512
#define FLOATS _mm512_castsi512_ps

typedef __m512 vec;

INLINE vec load_f32(const void *p) { return _mm512_loadu_ps(p); }
INLINE vec load_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
INLINE vec load_bf16(const void *p) {
    return FLOATS(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(p)), 16));
}
INLINE void store_f32(void *p, vec x) { _mm512_storeu_ps(p, x); }
INLINE vec splat(float x) { return _mm512_set1_ps(x); }
INLINE vec add(vec a, vec b) { return _mm512_add_ps(a, b); }
INLINE vec subtract(vec a, vec b) { return _mm512_sub_ps(a, b); }
INLINE vec multiply(vec a, vec b) { return _mm512_mul_ps(a, b); }
INLINE vec divide(vec a, vec b) { return _mm512_div_ps(a, b); }
INLINE vec clamp(vec x, vec low, vec high) { return _mm512_min_ps(_mm512_max_ps(x, low), high); }
INLINE vec minimum(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec add_exact(vec sum, vec a, vec b) { return _mm512_fmadd_ps(a, b, sum); }
INLINE vec nearest(vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vec max_signed(vec a, vec b) { return FLOATS(_mm512_max_epi32(BITS(a), BITS(b))); }
INLINE vec max_unsigned(vec a, vec b) { return FLOATS(_mm512_max_epu32(BITS(a), BITS(b))); }
INLINE uint32_t fold_signed(vec x) { return (uint32_t)_mm512_reduce_max_epi32(BITS(x)); }
INLINE uint32_t fold_unsigned(vec x) { return _mm512_reduce_max_epu32(BITS(x)); }

#include "halves.h"

INLINE void range_of_halves(const uint8_t *values, size_t count, int dtype, uint32_t *positive, uint32_t *negative) {
    __m512i above = _mm512_setzero_si512(), below = above;
    for (const uint8_t *end = values + 2 * count; values < end; values += 2 * STEP) {
        __m512i x = _mm512_loadu_si512(values);
        above = _mm512_max_epi16(above, x), below = _mm512_max_epu16(below, x);
    }
    fold_halves(_mm256_max_epi16(_mm512_castsi512_si256(above), _mm512_extracti64x4_epi64(above, 1)),
                _mm256_max_epu16(_mm512_castsi512_si256(below), _mm512_extracti64x4_epi64(below, 1)), dtype, positive, negative);
}

INLINE vec forked(vec place, vec x, vec bound) {
    __m512i twice = _mm512_add_epi32(BITS(place), BITS(place));
    return FLOATS(_mm512_mask_add_epi32(twice, _mm512_cmp_ps_mask(x, bound, _CMP_GT_OQ), twice, _mm512_set1_epi32(1)));
}
INLINE vec one_of_16(const float *entries, vec place) { return _mm512_permutexvar_ps(BITS(place), load_f32(entries)); }
INLINE vec one_of_8(const float *entries, vec place) { return one_of_16(entries, place); }

/* The low byte of each code, in order. */
INLINE __m256i to_bytes(const vec x[2]) {
    __m512i words = _mm512_packs_epi32(_mm512_cvtps_epi32(x[0]), _mm512_cvtps_epi32(x[1]));
    return _mm512_cvtepi16_epi8(_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), words));
}

INLINE void store_bytes(void *p, const vec x[2]) { _mm256_storeu_si256(p, to_bytes(x)); }

INLINE void store_nibbles(void *p, const vec x[2]) {
    __m256i nibbles = _mm256_and_si256(to_bytes(x), _mm256_set1_epi8(15));
    __m256i pairs = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(0x1001));
    _mm_storeu_si128(p, _mm_packus_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1)));
}

#include "kernel.h"
#include "search.h"
#include "sweep.h"

const wc_instruction_set wc_avx512 = {"avx512", run_job, run_search, run_sweep};
#endif
