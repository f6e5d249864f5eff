#include "job.h"

#ifdef WC_ARM
#include <arm_neon.h>

#define TARGET
#define INLINE WC_INLINE
#define LANES 4
#define SIGNED vreinterpretq_s32_f32
#define UNSIGNED vreinterpretq_u32_f32

typedef float32x4_t vec;

INLINE vec load_f32(const void *p) { return vreinterpretq_f32_u8(vld1q_u8(p)); }
INLINE vec load_f16(const void *p) { return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(p))); }
INLINE vec load_bf16(const void *p) { return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(p)), 16)); }
INLINE void store_f32(void *p, vec x) { vst1q_u8(p, vreinterpretq_u8_f32(x)); }
INLINE vec splat(float x) { return vdupq_n_f32(x); }
INLINE vec add(vec a, vec b) { return vaddq_f32(a, b); }
INLINE vec subtract(vec a, vec b) { return vsubq_f32(a, b); }
INLINE vec multiply(vec a, vec b) { return vmulq_f32(a, b); }
INLINE vec divide(vec a, vec b) { return vdivq_f32(a, b); }
INLINE vec clamp(vec x, vec low, vec high) { return vminq_f32(vmaxq_f32(x, low), high); }
INLINE vec minimum(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec add_exact(vec sum, vec a, vec b) { return vfmaq_f32(sum, a, b); }
INLINE vec nearest(vec x) { return vrndnq_f32(x); }
INLINE vec max_signed(vec a, vec b) { return vreinterpretq_f32_s32(vmaxq_s32(SIGNED(a), SIGNED(b))); }
INLINE vec max_unsigned(vec a, vec b) { return vreinterpretq_f32_u32(vmaxq_u32(UNSIGNED(a), UNSIGNED(b))); }
INLINE uint32_t fold_signed(vec x) { return (uint32_t)vmaxvq_s32(SIGNED(x)); }
INLINE uint32_t fold_unsigned(vec x) { return vmaxvq_u32(UNSIGNED(x)); }

INLINE vec forked(vec place, vec x, vec bound) {
    return vreinterpretq_f32_u32(vsubq_u32(vaddq_u32(UNSIGNED(place), UNSIGNED(place)), vcgtq_f32(x, bound)));
}
INLINE vec one_of_16(const float *entries, vec place) {
    const uint8_t *bytes = (const uint8_t *)entries;
    uint8x16x4_t all = {{vld1q_u8(bytes), vld1q_u8(bytes + 16), vld1q_u8(bytes + 32), vld1q_u8(bytes + 48)}};
    uint32x4_t places = vmlaq_n_u32(vdupq_n_u32(0x03020100), UNSIGNED(place), 0x04040404);
    return vreinterpretq_f32_u8(vqtbl4q_u8(all, vreinterpretq_u8_u32(places)));
}
INLINE vec one_of_8(const float *entries, vec place) { return one_of_16(entries, place); }

INLINE int16x8_t to_words(const vec x[2]) {
    return vuzp1q_s16(vreinterpretq_s16_s32(vcvtnq_s32_f32(x[0])), vreinterpretq_s16_s32(vcvtnq_s32_f32(x[1])));
}

/* The low byte of each code, in order. */
INLINE uint8x16_t to_bytes(const vec x[4]) {
    return vuzp1q_u8(vreinterpretq_u8_s16(to_words(x)), vreinterpretq_u8_s16(to_words(x + 2)));
}

INLINE void store_bytes(uint8_t *p, const vec x[8]) {
    vst1q_u8(p, to_bytes(x));
    vst1q_u8(p + 16, to_bytes(x + 4));
}

INLINE void store_nibbles(uint8_t *p, const vec x[8]) {
    uint8x16_t front = to_bytes(x), back = to_bytes(x + 4);
    vst1q_u8(p, vsliq_n_u8(vuzp1q_u8(front, back), vuzp2q_u8(front, back), 4));
}

#include "kernel.h"
#include "search.h"
#include "sweep.h"

const wc_instruction_set wc_neon = {"neon", run_job, run_search, run_sweep};
#endif
