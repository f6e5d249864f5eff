/* The search in one pass over the stored values, on the vocabulary of kernel.h. It mirrors search.py.
 * Each lane is a candidate, so every sum runs along a group in order and equals the reference's to the bit. */

#define CANDIDATE_VECTORS (WC_CANDIDATES / LANES)
#define WHOLE 0x1p23f /* adding it rounds to a whole number */
#define FACTOR_SPLITTER 4097.0f
#define PULL_SPLITTER 257.0f

/* `count` values at `index`, and `fill` in the other lanes. */
INLINE void load_floats(wc_buffer from, size_t index, size_t count, float fill, vec x[VECTORS]) {
    const uint8_t *source = (const uint8_t *)from.data + index * 4;
    float padded[STEP];
    if (count < STEP) {
        for (size_t i = count; i < STEP; i++) padded[i] = fill;
        source = memcpy(padded, source, count * 4);
    }
    UNROLLED for (int v = 0; v < VECTORS; v++) x[v] = load_f32(source + v * LANES * 4);
}

/* The values at `index`, which lie at `column` of their row, times their factors. */
INLINE void load_balanced(work w, const wc_search *s, size_t index, size_t column, size_t count, vec x[VECTORS]) {
    vec factors[VECTORS];
    load_step(w, index, count, x);
    load_floats(s->factors, column, count, 0.0f, factors);
    UNROLLED for (int v = 0; v < VECTORS; v++) x[v] = multiply(x[v], factors[v]);
}

INLINE vec bounded(vec x) { return clamp(x, splat(-3e38f), splat(3e38f)); }

/* `splitter` is that of search.py. */
INLINE vec shortened(vec x, float splitter) {
    vec shifted = bounded(multiply(x, splat(splitter)));
    return subtract(shifted, bounded(subtract(shifted, x)));
}

INLINE vec storable(const wc_search *s, vec size) {
    size = shortened(clamp(size, splat(0x1p-24f), splat(s->largest_scale)), s->splitter);
    return multiply(nearest(multiply(size, splat(0x1p24f))), splat(0x1p-24f));
}

INLINE vec magnitude(vec x) { return max_signed(x, multiply(x, splat(-1.0f))); }

/* One group's candidates. For integers the sums are of magnitudes, and get their signs at the end. */
typedef struct {
    size_t start, column;
    vec signs[CANDIDATE_VECTORS], zeros[CANDIDATE_VECTORS], inverses[CANDIDATE_VECTORS];
    vec farthest[2][CANDIDATE_VECTORS]; /* the level of a positive value and of a negative one, plus WHOLE */
} candidates;

INLINE void propose(work w, const wc_search *s, int has_table, size_t group, candidates *own) {
    own->start = group * w.size, own->column = group % s->groups * w.size;
    vec x[VECTORS], positive = splat(0.0f), negative = splat(0.0f);
    for (size_t i = 0; i < w.size; i += STEP) {
        WC_PREFETCH((uintptr_t)w.groups + (own->start + i) * w.width + 2048);
        load_balanced(w, s, own->start + i, own->column + i, least(STEP, w.size - i), x);
        UNROLLED for (int v = 0; v < VECTORS; v++)
            positive = max_signed(positive, x[v]), negative = max_unsigned(negative, x[v]);
    }
    uint32_t lowest_bits = fold_unsigned(negative);
    float above = from_bits(fold_signed(positive)), below = from_bits(lowest_bits & SIGN ? lowest_bits ^ SIGN : 0);
    float base = (w.symmetric ? (below >= above ? below : above) : above + below) / s->steps;
    float sign = w.symmetric && !has_table && below < above ? -1.0f : 1.0f;
    UNROLLED for (int c = 0; c < CANDIDATE_VECTORS; c++) {
        const uint8_t *given = (const uint8_t *)s->candidates.data + c * LANES * 4;
        vec size = storable(s, multiply(splat(base), load_f32(given)));
        vec centre = add(divide(splat((below - above) * 0.5f), size), load_f32(given + 2 * WC_CANDIDATES * 4));
        own->signs[c] = multiply(load_f32(given + WC_CANDIDATES * 4), splat(sign));
        own->zeros[c] = w.symmetric ? splat(0.0f) : nearest(clamp(centre, splat(w.lowest), splat(w.highest)));
        own->inverses[c] = shortened(divide(has_table ? own->signs[c] : splat(1.0f), size), FACTOR_SPLITTER);
        vec middle = multiply(subtract(splat((w.highest + w.lowest) / 2), own->zeros[c]), own->signs[c]);
        vec half = splat((w.highest - w.lowest) / 2);
        own->farthest[0][c] = add(add(half, middle), splat(WHOLE));
        own->farthest[1][c] = add(subtract(half, middle), splat(WHOLE));
    }
}

/* A step of one group's values, ready to be met by every candidate. */
typedef struct {
    float values[STEP], pulls[STEP], importance[STEP];
    uint32_t bits[STEP];
} terms;

INLINE void load_terms(work w, const wc_search *s, int has_table, const candidates *own, size_t i, size_t count, terms *to) {
    vec x[VECTORS], importance[VECTORS];
    load_balanced(w, s, own->start + i, own->column + i, count, x);
    load_floats(s->importance, own->column + i, count, 0.0f, importance);
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        vec value = has_table ? x[v] : magnitude(x[v]);
        store_f32(to->bits + v * LANES, x[v]);
        store_f32(to->values + v * LANES, shortened(value, FACTOR_SPLITTER));
        store_f32(to->pulls + v * LANES, shortened(bounded(multiply(value, importance[v])), PULL_SPLITTER));
        store_f32(to->importance + v * LANES, importance[v]);
    }
}

INLINE void add_term(const table *t, int has_table, const candidates *own, const terms *from, size_t j, vec *matched,
                     vec *energy) {
    vec value = splat(from->values[j]), pull = splat(from->pulls[j]), importance = splat(from->importance[j]);
    UNROLLED for (int c = 0; c < CANDIDATE_VECTORS; c++) {
        if (has_table) {
            vec level = nearest_entry(t, t->levels, multiply(value, own->inverses[c]));
            matched[c] = add(matched[c], multiply(level, pull));
            energy[c] = add(energy[c], multiply(multiply(level, level), importance));
        } else {
            vec rounded = add_exact(splat(WHOLE), value, own->inverses[c]);
            vec level = subtract(minimum(rounded, own->farthest[from->bits[j] >> 31][c]), splat(WHOLE));
            matched[c] = add_exact(matched[c], level, pull);
            energy[c] = add_exact(energy[c], multiply(level, level), importance);
        }
    }
}

/* The best candidate's refitted scale, and its zero point. */
INLINE void choose(const wc_search *s, int has_table, const candidates *own, const vec *sums, const vec *energy, float *scale,
                   float *zero) {
    float scores[WC_CANDIDATES], scales[WC_CANDIDATES], zero_points[WC_CANDIDATES];
    UNROLLED for (int c = 0; c < CANDIDATE_VECTORS; c++) {
        vec matched = has_table ? sums[c] : multiply(sums[c], own->signs[c]);
        vec ratio = divide(matched, clamp(energy[c], splat(0x1p-100f), splat(FLT_MAX)));
        vec fitted = multiply(storable(s, multiply(ratio, own->signs[c])), own->signs[c]);
        store_f32(scores + c * LANES, multiply(fitted, subtract(add(matched, matched), multiply(fitted, energy[c]))));
        store_f32(scales + c * LANES, fitted);
        store_f32(zero_points + c * LANES, own->zeros[c]);
    }
    int best = 0;
    float most = scores[0];
    for (int c = 1; c < WC_CANDIDATES; c++) {
        best = scores[c] > most ? c : best;
        most = scores[c] > most ? scores[c] : most;
    }
    *scale = scales[best], *zero = zero_points[best];
}

INLINE void encode_group(work w, const wc_search *s, const table *t, int has_table, size_t start, size_t column,
                         float scale, float zero) {
    vec x[VECTORS], inverse = splat(1.0f / scale), low = splat(w.lowest - zero), high = splat(w.highest - zero);
    for (size_t i = 0; i < w.size; i += STEP) {
        size_t count = least(STEP, w.size - i);
        load_balanced(w, s, start + i, column + i, count, x);
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            vec steps = multiply(x[v], inverse);
            x[v] = has_table ? nearest_entry(t, t->codes, steps) : add(nearest(clamp(steps, low, high)), splat(zero));
        }
        store_step(w, start + i, count, x);
    }
}

/* Two groups go together, so that each sum has time to finish. An odd one goes with itself. */
INLINE void search_rows(work w, const wc_search *s, const table *t, int has_table, size_t first, size_t end) {
    for (size_t group = first * s->groups; group < end * s->groups; group += 2) {
        size_t groups[2] = {group, least(group + 1, end * s->groups - 1)};
        candidates pair[2];
        vec matched[2][CANDIDATE_VECTORS], energy[2][CANDIDATE_VECTORS];
        UNROLLED for (int g = 0; g < 2; g++) {
            propose(w, s, has_table, groups[g], pair + g);
            UNROLLED for (int c = 0; c < CANDIDATE_VECTORS; c++) matched[g][c] = energy[g][c] = splat(0.0f);
        }
        for (size_t i = 0; i < w.size; i += STEP) {
            size_t count = least(STEP, w.size - i);
            terms loaded[2];
            UNROLLED for (int g = 0; g < 2; g++) load_terms(w, s, has_table, pair + g, i, count, loaded + g);
            for (size_t j = 0; j < count; j++)
                UNROLLED for (int g = 0; g < 2; g++) add_term(t, has_table, pair + g, loaded + g, j, matched[g], energy[g]);
        }
        float scales[2], zeros[2];
        UNROLLED for (int g = 0; g < 2; g++) choose(s, has_table, pair + g, matched[g], energy[g], scales + g, zeros + g);
        for (size_t g = 0; g <= groups[1] - group; g++) {
            encode_group(w, s, t, has_table, pair[g].start, pair[g].column, scales[g], zeros[g]);
            memcpy(w.scale + groups[g] * 4, scales + g, 4);
            if (!w.symmetric) w.zero_point[groups[g]] = zeros[g] >= 0.0f && zeros[g] <= 255.0f ? (uint8_t)zeros[g] : 0;
        }
    }
}

static TARGET void run_search(const wc_search *s, size_t part, size_t parts) {
    table t;
    read_table(s->table, &t);
    float lowest = s->symmetric ? -(float)(1 << (s->bits - 1)) : 0.0f;
    work w = {
        .dtype = s->dtype,
        .bits = s->bits == 4 ? 4 : 8,
        .symmetric = s->symmetric,
        .size = s->size,
        .width = s->dtype == WC_F32 ? 4 : 2,
        .groups = s->values.data,
        .scale = s->scale.data,
        .zero_point = s->zero_point.data,
        .result = s->codes.data,
        .lowest = lowest,
        .highest = lowest + (float)((1 << s->bits) - 1),
    };
    /* Rows go in pairs, so that no two shares write one byte. */
    size_t pairs = (s->rows + 1) / 2;
    size_t first = least(2 * share(pairs, part, parts), s->rows), end = least(2 * share(pairs, part + 1, parts), s->rows);
    if (t.count) search_rows(w, s, &t, 1, first, end);
    else search_rows(w, s, &t, 0, first, end);
}
