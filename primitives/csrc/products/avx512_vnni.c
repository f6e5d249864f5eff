#include "products.h"

#ifdef WC_BUILDS_VNNI
#include <immintrin.h>

#define TARGET WC_TARGET("avx512f,avx512vnni")
#define INLINE WC_INLINE TARGET
#define ROWS 8
#define VECTORS 2
#define HALVES 2

typedef __m512i ints;

INLINE ints no_ints(void) { return _mm512_setzero_si512(); }
INLINE ints splat_pair(int32_t pair) { return _mm512_set1_epi32(pair); }
INLINE ints add_products(ints total, ints a, ints b) { return _mm512_dpwssd_epi32(total, a, b); }

INLINE ints load_pairs(const uint8_t *const *halves, size_t at) {
    ints low = _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i *)(halves[0] + at)));
    return _mm512_inserti64x4(low, _mm256_loadu_si256((const __m256i *)(halves[1] + at)), 1);
}

INLINE void add_scaled(uint8_t *sums, ints total, float scale, ints scales, int adds) {
    __m512 before = adds ? _mm512_loadu_ps(sums) : _mm512_setzero_ps();
    __m512 scaled = _mm512_mul_ps(_mm512_cvtepi32_ps(total), _mm512_castsi512_ps(scales));
    _mm512_storeu_ps(sums, _mm512_fmadd_ps(scaled, _mm512_set1_ps(scale), before));
}

#include "integers.h"

const wc_unit wc_unit_avx512_vnni = {"avx512_vnni", WC_DEEPEST_INTEGERS, 16, 64, wc_pack_integers, multiply};
#endif
