/* For AVX2 and AVX-512: a group's two maxima as f32, from those of each lane of its 16-bit values. */
#define HAS_RANGE_OF_HALVES

INLINE void fold_halves(__m256i above, __m256i below, int dtype, uint32_t *positive, uint32_t *negative) {
    __m256i both = _mm256_max_epu16(_mm256_permute2x128_si256(above, below, 0x21), _mm256_blend_epi32(above, below, 0xf0));
    __m128i ones = _mm_set1_epi8(-1); /* the one instruction across lanes finds a minimum */
    __m128i ends = _mm_unpacklo_epi16(_mm_minpos_epu16(_mm_xor_si128(_mm256_castsi256_si128(both), ones)),
                                      _mm_minpos_epu16(_mm_xor_si128(_mm256_extracti128_si256(both, 1), ones)));
    ends = _mm_xor_si128(ends, ones);
    ends = dtype == WC_F16 ? _mm_castps_si128(_mm_cvtph_ps(ends)) : _mm_unpacklo_epi16(_mm_setzero_si128(), ends);
    *positive = (uint32_t)_mm_cvtsi128_si32(ends), *negative = (uint32_t)_mm_extract_epi32(ends, 1);
}
