/* The fused primitive, for every instruction set. It mirrors arithmetic.py, and gives the same bytes.
 *
 * The including file defines TARGET, INLINE, LANES, the type `vec`, and:
 *   load_f32, load_f16, load_bf16, store_f32, splat     unaligned moves of LANES values
 *   add, subtract, multiply, divide, clamp, nearest     IEEE arithmetic; `nearest` rounds ties to even
 *   minimum, add_exact                                  `add_exact` adds a product that needs no rounding, fused or not
 *   max_signed, max_unsigned, fold_signed, fold_unsigned    maxima of the bit patterns, by lane and across lanes
 *   store_bytes, store_nibbles                          round STEP clamped values and pack them
 *   forked, one_of_8, one_of_16                         places, which are integers in a `vec`: twice each, plus one
 *                                                       where a value is above its bound; and the floats at them
 * It may define range_of_halves, which gives both maxima of whole steps of 16-bit values without widening them all.
 *
 * Read as integers, a float's bits order the positive values when signed and the negative ones when unsigned. So two
 * integer maxima give a range that includes zero, and they also surface every NaN and infinity.
 */
#include <float.h>
#include <math.h>
#include <string.h>

#include "job.h"

#define VECTORS (STEP / LANES)
#define BLOCK 16  /* groups measured before any is encoded, so that their divisions overlap */
#define STRIP 256 /* columns worked on together, when groups run down the columns */
#define SIGN 0x80000000u
#define EXPONENT 0x7f800000u
#define UNROLLED WC_UNROLL(8)

INLINE float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, 4);
    return value;
}

#include "table.h"

/* A job by value, so that stores to its buffers cannot be thought to change it. */
typedef struct {
    int dtype, bits, symmetric, fits_scale, decompresses, invert_scale, scale_bits;
    const table *table; /* NULL for integers */
    size_t size, inner, width;
    const uint8_t *groups;
    uint8_t *scale, *zero_point, *result;
    float lowest, highest;
} work;

INLINE size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* The first unit of a part. */
INLINE size_t share(size_t units, size_t part, size_t parts) { return units / parts * part + least(part, units % parts); }

/* Loads `count` values, at most STEP. The rest are zero, which leaves a range as it is. */
INLINE void load_step(work w, size_t index, size_t count, vec x[VECTORS]) {
    const uint8_t *source = w.groups + index * w.width;
    uint8_t padded[STEP * 4];
    if (count < STEP) {
        memset(padded, 0, sizeof padded);
        source = memcpy(padded, source, count * w.width);
    }
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        const uint8_t *at = source + (size_t)v * LANES * w.width;
        x[v] = w.dtype == WC_F32 ? load_f32(at) : w.dtype == WC_F16 ? load_f16(at) : load_bf16(at);
    }
}

INLINE void store_step(work w, size_t index, size_t count, const vec x[VECTORS]) {
    uint8_t spare[STEP * 4];
    if (w.decompresses) {
        uint8_t *target = count == STEP ? w.result + index * 4 : spare;
        UNROLLED for (int v = 0; v < VECTORS; v++) store_f32(target + v * LANES * 4, x[v]);
        if (count < STEP) memcpy(w.result + index * 4, spare, count * 4);
    } else if (w.bits == 8) {
        store_bytes(count == STEP ? w.result + index : spare, x);
        if (count < STEP) memcpy(w.result + index, spare, count);
    } else if (count == STEP && index % 2 == 0) {
        store_nibbles(w.result + index / 2, x);
    } else if ((index | count) % 2 == 0) {
        store_nibbles(spare, x);
        memcpy(w.result + index / 2, spare, count / 2);
    } else { /* groups of an odd size share bytes; a byte's low half is always written first */
        store_bytes(spare, x);
        for (size_t i = 0; i < count; i++) {
            uint8_t *byte = w.result + (index + i) / 2;
            *byte = (uint8_t)((index + i) % 2 ? *byte | spare[i] << 4 : spare[i] & 15);
        }
    }
}

INLINE vec encode(work w, vec x, vec scale, vec inverse, vec zero_point) {
    vec steps = w.invert_scale ? multiply(x, inverse) : divide(x, scale);
    if (w.table && w.decompresses) return multiply(nearest_entry(w.table, w.table->levels, steps), scale);
    if (w.table) return nearest_entry(w.table, w.table->codes, steps);
    if (!w.symmetric) steps = add(steps, zero_point);
    steps = clamp(steps, splat(w.lowest), splat(w.highest));
    return w.decompresses ? multiply(subtract(nearest(steps), zero_point), scale) : steps;
}

INLINE int is_constant(work w, size_t first) {
    for (size_t i = 1; i < w.size; i++)
        if (memcmp(w.groups + first * w.width, w.groups + (first + i * w.inner) * w.width, w.width)) return 0;
    return 1;
}

/* Finds a group's scale and zero point from its two maxima, or reads the given ones. `first` is its first value.
 * For a table it finds only the largest magnitude, of which `fit_tables` makes many scales at once. */
INLINE int fit(work w, size_t group, size_t first, uint32_t positive, uint32_t negative, float *scale, float *zero) {
    negative = negative & SIGN ? negative ^ SIGN : 0;
    if (positive >= EXPONENT || negative >= EXPONENT) return 0;
    if (!w.fits_scale) {
        memcpy(scale, w.scale + group * 4, 4);
        *zero = w.symmetric ? 0.0f : w.zero_point[group];
        return 1;
    }
    float above = from_bits(positive), below = from_bits(negative), step;
    if (w.table) return *scale = above > below ? above : below, *zero = 0.0f, 1;
    if (w.symmetric) {
        if (negative == 0 && is_constant(w, first)) negative = positive; /* the one case where |min| = max > 0 */
        uint32_t flip = (uint32_t)(negative < positive) << 31;           /* no branch: it would be a coin toss */
        step = from_bits((negative < positive ? positive : negative) | flip) / -w.lowest;
    } else {
        step = (above + below) / w.highest;
    }
    *scale = fabsf(step) < FLT_EPSILON ? FLT_EPSILON : step;
    memcpy(w.scale + group * 4, scale, 4);
    *zero = 0.0f;
    if (!w.symmetric) {
        float level = below / *scale;
        *zero = rintf(level < w.highest ? level : w.highest);
        w.zero_point[group] = (uint8_t)*zero;
    }
    return 1;
}

INLINE void fit_tables(work w, size_t first, size_t count, float *scales) {
    if (!w.table || !w.fits_scale) return;
    table_scales(w.table->outermost, w.scale_bits, count, scales);
    memcpy(w.scale + first * 4, scales, count * 4);
}

INLINE void measure_step(work w, size_t index, size_t count, vec *positive, vec *negative) {
    vec x[VECTORS];
    load_step(w, index, count, x);
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        *positive = max_signed(*positive, x[v]);
        *negative = max_unsigned(*negative, x[v]);
    }
}

INLINE void measure_group(work w, size_t start, uint32_t *positive, uint32_t *negative) {
    size_t whole = w.size - w.size % STEP;
#ifdef HAS_RANGE_OF_HALVES
    if (w.width == 2 && whole == w.size) {
        range_of_halves(w.groups + start * 2, w.size, w.dtype, positive, negative);
        return;
    }
#endif
    vec above = splat(0.0f), below = splat(0.0f);
    for (size_t i = 0; i < whole; i += STEP) measure_step(w, start + i, STEP, &above, &below);
    if (whole < w.size) measure_step(w, start + whole, w.size - whole, &above, &below);
    *positive = fold_signed(above), *negative = fold_unsigned(below);
}

INLINE void encode_step(work w, size_t index, size_t count, vec scale, vec inverse, vec zero_point) {
    vec x[VECTORS];
    load_step(w, index, count, x);
    UNROLLED for (int v = 0; v < VECTORS; v++) x[v] = encode(w, x[v], scale, inverse, zero_point);
    store_step(w, index, count, x);
}

/* `count` groups that lie one after another, from group `first`. */
INLINE int run_rows(work w, size_t first, size_t count) {
    float scales[BLOCK], zeros[BLOCK];
    size_t whole = w.size - w.size % STEP, ahead = count * w.size * w.width;
    for (size_t g = 0; g < count; g++) {
        size_t start = (first + g) * w.size;
        uint32_t positive, negative;
        for (size_t line = 0; !w.result && line < w.size * w.width; line += 64)
            WC_PREFETCH((uintptr_t)w.groups + start * w.width + line + 4096);
        measure_group(w, start, &positive, &negative);
        if (!fit(w, first + g, start, positive, negative, scales + g, zeros + g)) return 0;
    }
    fit_tables(w, first, count, scales);
    for (size_t g = 0; g < count && w.result; g++) {
        size_t start = (first + g) * w.size;
        vec scale = splat(scales[g]), zero = splat(zeros[g]);
        vec inverse = w.invert_scale ? splat(1.0f / scales[g]) : scale;
        for (size_t i = 0; i < whole; i += STEP) {
            /* The next block arrives from memory while this one is divided. */
            uintptr_t next = (uintptr_t)w.groups + (start + i) * w.width + ahead;
            WC_PREFETCH(next);
            if (w.dtype == WC_F32) WC_PREFETCH(next + 64);
            encode_step(w, start + i, STEP, scale, inverse, zero);
        }
        if (whole < w.size) encode_step(w, start + whole, w.size - whole, scale, inverse, zero);
    }
    return 1;
}

/* `count` groups that run down neighbouring columns, from `column` of slab `slab`. */
INLINE int run_columns(work w, size_t slab, size_t column, size_t count) {
    uint32_t positive[STRIP] = {0}, negative[STRIP] = {0};
    float scales[STRIP], inverses[STRIP], zeros[STRIP];
    size_t start = slab * w.size * w.inner + column;
    vec x[VECTORS];
    for (size_t row = 0; row < w.size; row++)
        for (size_t c = 0; c < count; c += STEP) {
            size_t index = start + row * w.inner + c;
            WC_PREFETCH((uintptr_t)w.groups + (index + 8 * w.inner) * w.width);
            load_step(w, index, least(STEP, count - c), x);
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                size_t at = c + (size_t)v * LANES;
                store_f32(positive + at, max_signed(load_f32(positive + at), x[v]));
                store_f32(negative + at, max_unsigned(load_f32(negative + at), x[v]));
            }
        }
    for (size_t c = 0; c < (count + STEP - 1) / STEP * STEP; c++) {
        scales[c] = 1.0f, zeros[c] = 0.0f;
        size_t group = slab * w.inner + column + c;
        if (c < count && !fit(w, group, start + c, positive[c], negative[c], scales + c, zeros + c)) return 0;
    }
    fit_tables(w, slab * w.inner + column, count, scales);
    for (size_t c = 0; c < (count + STEP - 1) / STEP * STEP; c++) inverses[c] = w.invert_scale ? 1.0f / scales[c] : 1.0f;
    for (size_t row = 0; row < w.size && w.result; row++)
        for (size_t c = 0; c < count; c += STEP) {
            size_t index = start + row * w.inner + c;
            load_step(w, index, least(STEP, count - c), x);
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                size_t at = c + (size_t)v * LANES;
                x[v] = encode(w, x[v], load_f32(scales + at), load_f32(inverses + at), load_f32(zeros + at));
            }
            store_step(w, index, least(STEP, count - c), x);
        }
    return 1;
}

INLINE int run_share(work w, size_t outer, size_t part, size_t parts) {
    /* An even number of groups, so that no two shares write one byte, and few enough to stay in the cache. */
    size_t block = w.size <= 256 ? BLOCK : 2, strips = (w.inner + STRIP - 1) / STRIP;
    size_t units = w.inner == 1 ? (outer + block - 1) / block : outer * strips;
    for (size_t unit = share(units, part, parts), end = share(units, part + 1, parts); unit < end; unit++) {
        size_t column = unit % strips * STRIP;
        if (!(w.inner == 1 ? run_rows(w, unit * block, least(block, outer - unit * block))
                           : run_columns(w, unit / strips, column, least(STRIP, w.inner - column))))
            return 0;
    }
    return 1;
}

/* Each branch below fixes settings that the loops test, so the compiler emits a copy without those tests. */
INLINE int run_typed(work w, int dtype, size_t outer, size_t part, size_t parts) {
    w.dtype = dtype, w.width = dtype == WC_F32 ? 4 : 2;
    if (w.decompresses || w.invert_scale) return run_share(w, outer, part, parts);
    w.decompresses = w.invert_scale = 0;
    if (w.table && w.bits == 4 && w.fits_scale) return w.bits = 4, w.symmetric = w.fits_scale = 1, run_share(w, outer, part, parts);
    if (w.table) return w.symmetric = 1, run_share(w, outer, part, parts);
    w.table = NULL;
    if (w.bits == 8) return w.bits = 8, run_share(w, outer, part, parts);
    if (!w.symmetric && w.fits_scale) return w.bits = 4, w.symmetric = 0, w.fits_scale = 1, run_share(w, outer, part, parts);
    return w.bits = 4, run_share(w, outer, part, parts);
}

static TARGET int run_job(const wc_job *job, size_t part, size_t parts) {
    float lowest = job->symmetric ? -(float)(1 << (job->bits - 1)) : 0.0f;
    table t;
    read_table(job->table, &t);
    work w = {
        .table = t.count ? &t : NULL,
        .scale_bits = job->scale_bits,
        .bits = job->bits == 4 ? 4 : 8, /* as they are stored */
        .symmetric = job->symmetric,
        .fits_scale = job->fits_scale,
        .decompresses = job->decompresses,
        .invert_scale = job->invert_scale,
        .size = job->size,
        .inner = job->inner,
        .groups = job->groups.data,
        .scale = job->scale.data,
        .zero_point = job->zero_point.data,
        .result = job->result.bytes ? job->result.data : NULL,
        .lowest = lowest,
        .highest = lowest + (float)((1 << job->bits) - 1),
    };
    if (job->dtype == WC_F32) return run_typed(w, WC_F32, job->outer, part, parts);
    if (job->dtype == WC_F16) return run_typed(w, WC_F16, job->outer, part, parts);
    return run_typed(w, WC_BF16, job->outer, part, parts);
}
