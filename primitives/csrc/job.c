#include "job.h"
#include "x86.h"

int wc_instruction_sets(wc_instruction_set found[WC_MAX_SETS]) {
    int count = 0;
#ifdef WC_X86
    wc_features has = wc_x86_features();
    if (has.avx512) found[count++] = wc_avx512;
    if (has.avx2) found[count++] = wc_avx2;
#endif
#ifdef WC_ARM
    found[count++] = wc_neon;
#endif
    found[count++] = wc_portable;
    return count;
}

static const char *check_levels(int bits, wc_buffer table) {
    if (bits < 2 || bits > 8) return "codes must have 2 to 8 bits";
    int fits = table.bytes > WC_GUESSES && table.bytes % 8 == 0 && wc_level_count(table) <= WC_MAX_LEVELS;
    return fits || !table.bytes ? NULL : "the table has the wrong size";
}

const char *wc_check(const wc_job *job) {
    if (job->dtype < WC_F32 || job->dtype > WC_BF16) return "unknown weight type";
    if (job->scale_bits < 1 || job->scale_bits > WC_F16_BITS) return "scales must have 1 to 11 bits";
    if (job->table.bytes && !job->symmetric) return "a table has no zero points";
    if (!job->outer || !job->size || !job->inner) return "the weight is empty";
    if (job->inner > 1 && job->inner % 2) return "the inner axis must have length one or an even length";
    if (job->outer > SIZE_MAX / 8 / job->size / job->inner) return "the shape is too large";
    size_t groups = job->outer * job->inner, count = groups * job->size;
    if (job->groups.bytes != count * (job->dtype == WC_F32 ? 4 : 2)) return "the weight's buffer has the wrong size";
    if (job->scale.bytes != groups * 4) return "the scale's buffer has the wrong size";
    if (job->zero_point.bytes != (job->symmetric ? 0 : groups)) return "the zero point's buffer has the wrong size";
    size_t result_bytes = job->decompresses ? count * 4 : job->bits == 4 ? (count + 1) / 2 : count;
    if (job->result.bytes && job->result.bytes != result_bytes) return "the result's buffer has the wrong size";
    return check_levels(job->bits, job->table);
}

const char *wc_check_search(const wc_search *s) {
    if (s->dtype < WC_F32 || s->dtype > WC_BF16) return "unknown weight type";
    if (!s->rows || !s->groups || !s->size) return "the weight is empty";
    if (s->rows > SIZE_MAX / 8 / s->groups / s->size) return "the shape is too large";
    size_t columns = s->groups * s->size, count = s->rows * columns, groups = s->rows * s->groups;
    int fits = s->values.bytes == count * (s->dtype == WC_F32 ? 4 : 2) && s->factors.bytes == columns * 4 &&
               s->importance.bytes == columns * 4 && s->candidates.bytes == 3 * WC_CANDIDATES * 4 &&
               s->scale.bytes == groups * 4 && s->zero_point.bytes == (s->symmetric ? 0 : groups) &&
               s->codes.bytes == (s->bits == 4 ? (count + 1) / 2 : count);
    return fits ? check_levels(s->bits, s->table) : "a buffer has the wrong size";
}

const char *wc_check_sweep(const wc_sweep *s) {
    if (!s->inputs || !s->outputs) return "the weight is empty";
    if (s->inputs > WC_MAX_SWEPT || s->outputs > SIZE_MAX / 8 / WC_MAX_SWEPT) return "the shape is too large";
    size_t all = s->inputs * s->outputs * 4, groups = s->scale.bytes / 4 / s->outputs;
    int fits = s->groups.bytes == s->inputs * 4 && s->feedback.bytes == s->inputs * s->inputs * 4 &&
               s->gains.bytes == s->inputs * 4 && s->pulls.bytes == all && s->zero_point.bytes == s->scale.bytes &&
               s->wanted.bytes == all && s->errors.bytes == all && s->steps.bytes == all;
    if (!fits) return "a buffer has the wrong size";
    for (size_t row = 0; row < s->inputs; row++)
        if ((size_t)((const int32_t *)s->groups.data)[row] >= groups) return "an input's group has no scales";
    return check_levels(s->bits, s->table);
}
