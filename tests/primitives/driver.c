/* Runs jobs from standard input on the instruction set that is named, with every buffer in an exact allocation.
 * A job is ten int64 settings, then its buffers, each an int64 size and its bytes. The outputs come back.
 * A first setting of -1 asks for the search, whose three float settings come as its first buffer, and -2 for the sweep. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"

static wc_buffer read_buffer(void) {
    int64_t size;
    if (fread(&size, sizeof size, 1, stdin) != 1) exit(2);
    wc_buffer buffer = {malloc((size_t)size), (size_t)size};
    if (size && fread(buffer.data, 1, buffer.bytes, stdin) != buffer.bytes) exit(2);
    return buffer;
}

/* Writes it out if it is an output, and frees it. */
static void finish(wc_buffer buffer, int is_output) {
    if (is_output) fwrite(buffer.data, 1, buffer.bytes, stdout);
    free(buffer.data);
}

static void run_job(const wc_instruction_set *set, const int64_t s[10]) {
    wc_job job = {(int)s[0], (int)s[1], (int)s[2], (int)s[3], (int)s[4], (int)s[5], (int)s[6], s[7], s[8], s[9]};
    job.table = read_buffer();
    job.groups = read_buffer(), job.scale = read_buffer(), job.zero_point = read_buffer(), job.result = read_buffer();
    if (wc_check(&job)) exit(4);
    char finite = 1;
    for (size_t part = 3; part--;) finite &= set->run(&job, part, 3);
    fwrite(&finite, 1, 1, stdout);
    finish(job.table, 0), finish(job.groups, 0), finish(job.scale, 1), finish(job.zero_point, 1), finish(job.result, 1);
}

static void run_search(const wc_instruction_set *set, const int64_t s[6]) {
    wc_buffer floats = read_buffer();
    const float *f = floats.data;
    wc_search search = {(int)s[0], (int)s[1], (int)s[2], s[3], s[4], s[5], f[0], f[1], f[2]};
    wc_buffer *buffers[] = {&search.values, &search.factors, &search.importance, &search.candidates,
                            &search.table,  &search.scale,   &search.zero_point, &search.codes};
    for (int i = 0; i < 8; i++) *buffers[i] = read_buffer();
    if (wc_check_search(&search)) exit(4);
    for (size_t part = 3; part--;) set->search(&search, part, 3);
    for (int i = 0; i < 8; i++) finish(*buffers[i], i >= 5);
    finish(floats, 0);
}

static void run_sweep(const wc_instruction_set *set, const int64_t s[4]) {
    wc_sweep sweep = {(int)s[0], (int)s[1], s[2], s[3]};
    wc_buffer *buffers[] = {&sweep.table, &sweep.groups,     &sweep.feedback, &sweep.gains,  &sweep.pulls,
                            &sweep.scale, &sweep.zero_point, &sweep.wanted,   &sweep.errors, &sweep.steps};
    for (int i = 0; i < 10; i++) *buffers[i] = read_buffer();
    if (wc_check_sweep(&sweep)) exit(4);
    set->sweep(&sweep);
    for (int i = 0; i < 10; i++) finish(*buffers[i], i >= 8);
}

int main(int argc, char **argv) {
    wc_instruction_set sets[WC_MAX_SETS], *set = NULL;
    for (int i = wc_instruction_sets(sets); i--;)
        if (argc == 2 && !strcmp(argv[1], sets[i].name)) set = &sets[i];
    if (!set) return 3;
    for (int64_t s[10]; fread(s, sizeof s, 1, stdin) == 1; fflush(stdout))
        if (s[0] == -1)
            run_search(set, s + 1);
        else if (s[0] == -2)
            run_sweep(set, s + 1);
        else
            run_job(set, s);
    return 0;
}
