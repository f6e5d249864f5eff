/* Plain C99, one value at a time. */
#include <math.h>
#include <string.h>

#include "job.h"

#define TARGET
#define INLINE static inline
#define LANES 1

/* A union, because a float that is only moved or compared must keep its bits, NaN or not. */
typedef union {
    float value;
    int32_t as_signed;
    uint32_t bits;
} vec;

INLINE vec splat(float x) { return (vec){.value = x}; }

INLINE vec load_f32(const void *p) {
    vec x;
    memcpy(&x, p, 4);
    return x;
}

INLINE vec load_bf16(const void *p) {
    uint16_t half;
    memcpy(&half, p, 2);
    return (vec){.bits = (uint32_t)half << 16};
}

INLINE vec load_f16(const void *p) {
    uint32_t half = load_bf16(p).bits >> 16, magnitude = half & 0x7fff;
    vec x = {.bits = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224u : 112u) << 23)};
    if (magnitude < 0x400) x.value = (float)magnitude * 0x1p-24f;
    x.bits |= (half & 0x8000) << 16;
    return x;
}

INLINE void store_f32(void *p, vec x) { memcpy(p, &x, 4); }
INLINE vec add(vec a, vec b) { return splat(a.value + b.value); }
INLINE vec subtract(vec a, vec b) { return splat(a.value - b.value); }
INLINE vec multiply(vec a, vec b) { return splat(a.value * b.value); }
INLINE vec divide(vec a, vec b) { return splat(a.value / b.value); }
INLINE vec clamp(vec x, vec low, vec high) { return x.value > high.value ? high : x.value > low.value ? x : low; }
INLINE vec minimum(vec a, vec b) { return a.value < b.value ? a : b; }
INLINE vec add_exact(vec sum, vec a, vec b) { return add(sum, multiply(a, b)); }
INLINE vec nearest(vec x) { return splat(rintf(x.value)); }
INLINE vec max_signed(vec a, vec b) { return a.as_signed > b.as_signed ? a : b; }
INLINE vec max_unsigned(vec a, vec b) { return a.bits > b.bits ? a : b; }
INLINE uint32_t fold_signed(vec x) { return x.bits; }
INLINE uint32_t fold_unsigned(vec x) { return x.bits; }

INLINE vec forked(vec place, vec x, vec bound) { return (vec){.bits = 2 * place.bits + (x.value > bound.value)}; }
INLINE vec one_of_16(const float *entries, vec place) { return splat(entries[place.bits]); }
INLINE vec one_of_8(const float *entries, vec place) { return one_of_16(entries, place); }

/* Adding 1.5 * 2^23 rounds to even, and leaves the code in the low bits. */
INLINE uint8_t to_byte(vec x) { return (uint8_t)splat(x.value + 0x1.8p23f).bits; }

INLINE void store_bytes(uint8_t *p, const vec x[STEP]) {
    for (int i = 0; i < STEP; i++) p[i] = to_byte(x[i]);
}

INLINE void store_nibbles(uint8_t *p, const vec x[STEP]) {
    for (int i = 0; i < STEP / 2; i++) p[i] = (uint8_t)((to_byte(x[2 * i]) & 15) | to_byte(x[2 * i + 1]) << 4);
}

#include "kernel.h"
#include "search.h"
#include "sweep.h"

const wc_instruction_set wc_portable = {"portable", run_job, run_search, run_sweep};
