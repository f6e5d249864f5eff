#include "products.h"

#ifdef WC_X86
#include <immintrin.h>

#define TARGET WC_TARGET("avx2,fma")
#define INLINE WC_INLINE TARGET
#define ROWS 4
#define VECTORS 2

#include "ymm.h"

INLINE ints add_products(ints total, ints a, ints b) { return _mm256_add_epi32(total, _mm256_madd_epi16(a, b)); }

#include "integers.h"

const wc_unit wc_unit_avx2 = {"avx2", WC_DEEPEST_INTEGERS, 16, 64, wc_pack_integers, multiply};
#endif
