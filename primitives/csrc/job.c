#include "job.h"

#ifdef WC_X86
#include <cpuid.h>

static int has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#endif

int wc_instruction_sets(wc_instruction_set found[WC_MAX_SETS]) {
    int count = 0;
#ifdef WC_X86
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw"))
        found[count++] = (wc_instruction_set){"avx512", wc_run_avx512};
    if (__builtin_cpu_supports("avx2") && has_f16c()) found[count++] = (wc_instruction_set){"avx2", wc_run_avx2};
#endif
#ifdef WC_ARM
    found[count++] = (wc_instruction_set){"neon", wc_run_neon};
#endif
    found[count++] = (wc_instruction_set){"portable", wc_run_portable};
    return count;
}

const char *wc_check(const wc_job *job) {
    if (job->dtype < WC_F32 || job->dtype > WC_BF16) return "unknown weight type";
    if (job->bits != 4 && job->bits != 8) return "codes must have 4 or 8 bits";
    if (!job->outer || !job->size || !job->inner) return "the weight is empty";
    if (job->inner > 1 && job->inner % 2) return "the inner axis must have length one or an even length";
    if (job->outer > SIZE_MAX / 8 / job->size / job->inner) return "the shape is too large";
    size_t groups = job->outer * job->inner, count = groups * job->size;
    if (job->groups.bytes != count * (job->dtype == WC_F32 ? 4 : 2)) return "the weight's buffer has the wrong size";
    if (job->scale.bytes != groups * 4) return "the scale's buffer has the wrong size";
    if (job->zero_point.bytes != (job->symmetric ? 0 : groups)) return "the zero point's buffer has the wrong size";
    if (job->result.bytes != (job->decompresses ? count * 4 : (count * (size_t)job->bits + 7) / 8))
        return "the result's buffer has the wrong size";
    return NULL;
}
