/* GPTQ's inner loop, on the vocabulary of search.h. It mirrors sweep.py. Each lane is an output. */

INLINE void store_floats(wc_buffer to, size_t index, size_t count, const vec x[VECTORS]) {
    uint8_t spare[STEP * 4], *target = (uint8_t *)to.data + index * 4;
    UNROLLED for (int v = 0; v < VECTORS; v++) store_f32((count == STEP ? target : spare) + v * LANES * 4, x[v]);
    if (count < STEP) memcpy(target, spare, count * 4);
}

/* Rounds one input, of which `pull` is all that the others pass on, and gives the change in its error. */
INLINE void round_input(const wc_sweep *s, const table *t, size_t row, size_t column, size_t count, const vec pull[VECTORS],
                        vec change[VECTORS]) {
    float lowest = s->symmetric ? -(float)(1 << (s->bits - 1)) : 0.0f, highest = lowest + (float)((1 << s->bits) - 1);
    size_t index = row * s->outputs + column, in_grid = (size_t)((const int32_t *)s->groups.data)[row] * s->outputs + column;
    vec gain = splat(((const float *)s->gains.data)[row]);
    vec scale[VECTORS], zero[VECTORS], wanted[VECTORS], errors[VECTORS], levels[VECTORS];
    load_floats(s->scale, in_grid, count, 1.0f, scale);
    load_floats(s->zero_point, in_grid, count, 0.0f, zero);
    load_floats(s->wanted, index, count, 0.0f, wanted);
    load_floats(s->errors, index, count, 0.0f, errors);
    UNROLLED for (int v = 0; v < VECTORS; v++) {
        vec steps = divide(add(wanted[v], subtract(multiply(pull[v], gain), errors[v])), scale[v]);
        levels[v] = t->count ? nearest_entry(t, t->levels, steps)
                             : nearest(clamp(steps, subtract(splat(lowest), zero[v]), subtract(splat(highest), zero[v])));
        vec error = subtract(wanted[v], multiply(levels[v], scale[v]));
        change[v] = subtract(error, errors[v]);
        errors[v] = error;
    }
    store_floats(s->steps, index, count, levels);
    store_floats(s->errors, index, count, errors);
}

INLINE void pass_on(float feedback, const vec change[VECTORS], vec pull[VECTORS]) {
    UNROLLED for (int v = 0; v < VECTORS; v++) pull[v] = add(pull[v], multiply(splat(feedback), change[v]));
}

/* Inputs that take the earlier changes together, so that their sums do not wait for each other. */
#define TOGETHER (VECTORS < 8 ? 8 / VECTORS : 1)

INLINE void sweep_strip(const wc_sweep *s, const table *t, size_t column, size_t count) {
    vec changes[WC_MAX_SWEPT][VECTORS];
    for (size_t first = 0; first < s->inputs; first += TOGETHER) {
        vec pulls[TOGETHER][VECTORS];
        const float *feedback[TOGETHER];
        UNROLLED for (size_t i = 0; i < TOGETHER; i++) {
            size_t row = least(first + i, s->inputs - 1), next = least(row + TOGETHER, s->inputs - 1) * s->outputs + column;
            feedback[i] = (const float *)s->feedback.data + row * s->inputs;
            load_floats(s->pulls, row * s->outputs + column, count, 0.0f, pulls[i]);
            UNROLLED for (size_t line = 0; line < 4 * STEP; line += 64) {
                WC_PREFETCH((uintptr_t)s->wanted.data + 4 * next + line), WC_PREFETCH((uintptr_t)s->errors.data + 4 * next + line);
                WC_PREFETCH((uintptr_t)s->pulls.data + 4 * next + line), WC_PREFETCH((uintptr_t)s->steps.data + 4 * next + line);
            }
        }
        for (size_t earlier = 0; earlier < first; earlier++)
            UNROLLED for (size_t i = 0; i < TOGETHER; i++) pass_on(feedback[i][earlier], changes[earlier], pulls[i]);
        UNROLLED for (size_t i = 0; i < TOGETHER; i++) {
            if (first + i >= s->inputs) continue;
            for (size_t earlier = first; earlier < first + i; earlier++) pass_on(feedback[i][earlier], changes[earlier], pulls[i]);
            round_input(s, t, first + i, column, count, pulls[i], changes[first + i]);
        }
    }
}

static TARGET void run_sweep(const wc_sweep *s) {
    table t;
    read_table(s->table, &t);
    for (size_t column = 0; column < s->outputs; column += STEP) sweep_strip(s, &t, column, least(STEP, s->outputs - column));
}
