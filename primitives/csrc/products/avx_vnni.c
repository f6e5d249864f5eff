#include "products.h"

#ifdef WC_BUILDS_VNNI
#include <immintrin.h>

#define TARGET WC_TARGET("avx2,fma,avxvnni")
#define INLINE WC_INLINE TARGET
#define ROWS 4
#define VECTORS 3 /* each total waits several cycles for the product before */

#include "ymm.h"

INLINE ints add_products(ints total, ints a, ints b) { return _mm256_dpwssd_avx_epi32(total, a, b); }

#include "integers.h"

const wc_unit wc_unit_avx_vnni = {"avx_vnni", WC_DEEPEST_INTEGERS, 16, 64, wc_pack_integers, multiply};
#endif
