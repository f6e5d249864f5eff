/* Rounding to the nearest entry of a table, on the vocabulary of kernel.h. It mirrors tables.py. */

#define FEW_LEVELS 16

/* The levels rise. Bound i lies between levels i and i + 1, and those past the last are infinite. */
typedef struct {
    size_t count; /* zero for integers */
    float outermost, levels[WC_MAX_LEVELS], codes[WC_MAX_LEVELS], bounds[WC_MAX_LEVELS];
    float forks[4][FEW_LEVELS]; /* of few levels, the bounds that a binary search may meet at each depth */
    const uint8_t *guesses;     /* of many, one that is no higher than the nearest, by a float's top 16 bits */
} table;

static void read_table(wc_buffer from, table *t) {
    t->count = wc_level_count(from);
    if (!t->count) return;
    const uint8_t *bytes = from.data;
    memset(t->levels, 0, sizeof t->levels), memset(t->codes, 0, sizeof t->codes), memset(t->forks, 0, sizeof t->forks);
    memcpy(t->levels, bytes, t->count * 4), memcpy(t->codes, bytes + t->count * 4, t->count * 4);
    t->guesses = bytes + t->count * 8;
    t->outermost = -t->levels[0] > t->levels[t->count - 1] ? -t->levels[0] : t->levels[t->count - 1];
    for (size_t i = 0; i < WC_MAX_LEVELS; i++)
        t->bounds[i] = i + 1 < t->count ? (t->levels[i + 1] + t->levels[i]) / 2 : INFINITY;
    for (size_t depth = 0; depth < 4; depth++)
        for (size_t i = 0; i < (size_t)1 << depth; i++) t->forks[depth][i] = t->bounds[((2 * i + 1) << (3 - depth)) - 1];
}

/* Of the `entries`, which are the table's levels or its codes. A tie goes to the lower level. */
INLINE vec nearest_entry(const table *t, const float *entries, vec steps) {
    if (t->count <= FEW_LEVELS) {
        vec place = splat(0.0f);
        WC_UNROLL(4) for (int depth = 0; depth < 4; depth++)
            place = forked(place, steps, depth ? one_of_8(t->forks[depth], place) : splat(t->forks[0][0]));
        return one_of_16(entries, place);
    }
    float lanes[LANES];
    store_f32(lanes, steps);
    for (int lane = 0; lane < LANES; lane++) {
        uint32_t bits;
        memcpy(&bits, lanes + lane, 4);
        size_t place = t->guesses[bits >> 16];
        place += lanes[lane] > t->bounds[place]; /* one step is usual, and a branch on it would be a toss */
        while (lanes[lane] > t->bounds[place]) place++;
        lanes[lane] = entries[place];
    }
    return load_f32(lanes);
}

INLINE float between(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* The largest power of two that is not above it. */
INLINE float binade(float x) {
    uint32_t bits;
    memcpy(&bits, &x, 4);
    return from_bits(bits & EXPONENT);
}

/* Rounded to the last of so many bits, where the first is worth `power`. */
INLINE float with_bits(float x, int bits, float power) {
    uint32_t exponent;
    memcpy(&exponent, &power, 4);
    exponent -= (uint32_t)(bits - 1) << 23;
    return rintf(x * from_bits((254u << 23) - exponent)) * from_bits(exponent);
}

/* `fit_table` of arithmetic.py, in place of the largest magnitudes, for scales with so many significant bits. */
static TARGET void table_scales(float outermost, int bits, size_t count, float *values) {
    const float least_half = 0x1p-24f, most_half = 65504.0f, largest = bits == WC_F16_BITS ? most_half : 0x1p15f;
    for (size_t i = 0; i < count; i++) { /* with no branch, so that compilers take a vector at a time */
        float scale = between(values[i] / outermost, FLT_EPSILON, INFINITY);
        float size = between(scale, least_half, most_half), power = binade(size);
        float upward = power < size ? power * 2 : power, narrow = with_bits(size, bits, power);
        size = between(bits == 1 ? upward : bits == WC_F16_BITS ? size : narrow, least_half, largest);
        size = with_bits(size, WC_F16_BITS, binade(between(size, 0x1p-14f, most_half)));
        values[i] = scale > most_half ? scale : size;
    }
}
