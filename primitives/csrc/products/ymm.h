/* What integers.h asks for, but the products themselves, on vectors of 256 bits. */
#define HALVES 1

typedef __m256i ints;

INLINE ints no_ints(void) { return _mm256_setzero_si256(); }
INLINE ints splat_pair(int32_t pair) { return _mm256_set1_epi32(pair); }
INLINE ints load_pairs(const uint8_t *const *halves, size_t at) { return _mm256_loadu_si256((const ints *)(*halves + at)); }

INLINE void add_scaled(uint8_t *sums, ints total, float scale, ints scales, int adds) {
    __m256 before = adds ? _mm256_loadu_ps((const float *)sums) : _mm256_setzero_ps();
    __m256 scaled = _mm256_mul_ps(_mm256_cvtepi32_ps(total), _mm256_castsi256_ps(scales));
    _mm256_storeu_ps((float *)sums, _mm256_fmadd_ps(scaled, _mm256_set1_ps(scale), before));
}
