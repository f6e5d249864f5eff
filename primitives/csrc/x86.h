/* What an x86 processor runs. It must have the instructions, and the system must save their registers. */
#ifndef WC_X86_H
#define WC_X86_H

#include "compiler.h"

#ifdef WC_X86
typedef struct {
    int avx2, avx_vnni, avx512, avx512_vnni, amx;
} wc_features;

WC_INLINE int wc_has_all(uint64_t bits, uint64_t wanted) { return (bits & wanted) == wanted; }

WC_INLINE wc_features wc_x86_features(void) {
    enum { EAX, EBX, ECX, EDX };
    const uint32_t fma = 1u << 12, osxsave = 1u << 27, avx = 1u << 28, f16c = 1u << 29;
    const uint32_t bmi = 1u << 3 | 1u << 8, avx2 = 1u << 5, avx_vnni = 1u << 4;
    const uint32_t avx512 = 1u << 16 | 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31; /* F, DQ, CD, BW and VL */
    const uint32_t avx512_vnni = 1u << 11, avx512_bf16 = 1u << 5, amx_bf16 = 1u << 22 | 1u << 24;
    const uint64_t ymm_state = 0x06, zmm_state = 0xe6, tile_state = 0x60000;
    uint32_t highest[4], basic[4], extended[4], later[4];
    wc_cpuid(0, 0, highest), wc_cpuid(1, 0, basic), wc_cpuid(7, 0, extended), wc_cpuid(7, 1, later);
    wc_features has = {0};
    /* MSVC may use any instruction of an /arch, and not only those that the kernels name. */
    if (highest[EAX] < 7 || !wc_has_all(basic[ECX], fma | osxsave | avx | f16c) || !wc_has_all(extended[EBX], bmi | avx2))
        return has;
    uint64_t saved = wc_saved_state();
    has.avx2 = wc_has_all(saved, ymm_state);
    has.avx_vnni = has.avx2 && wc_has_all(later[EAX], avx_vnni);
    has.avx512 = wc_has_all(extended[EBX], avx512) && wc_has_all(saved, zmm_state);
    has.avx512_vnni = has.avx512 && wc_has_all(extended[ECX], avx512_vnni);
    has.amx = has.avx512 && wc_has_all(later[EAX], avx512_bf16) && wc_has_all(extended[EDX], amx_bf16) &&
              wc_has_all(saved, tile_state);
    return has;
}
#endif

#endif
