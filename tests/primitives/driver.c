/* Runs jobs from standard input on the instruction set that is named, with every buffer in an exact allocation.
 * A job is nine int64 settings, then four buffers, each an int64 size and its bytes. The three outputs come back. */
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

int main(int argc, char **argv) {
    wc_instruction_set sets[WC_MAX_SETS];
    wc_kernel *run = NULL;
    for (int i = wc_instruction_sets(sets); i--;)
        if (argc == 2 && !strcmp(argv[1], sets[i].name)) run = sets[i].run;
    if (!run) return 3;
    for (int64_t s[9]; fread(s, sizeof s, 1, stdin) == 1;) {
        wc_job job = {(int)s[0], (int)s[1], (int)s[2], (int)s[3], (int)s[4], (int)s[5], s[6], s[7], s[8]};
        job.groups = read_buffer(), job.scale = read_buffer();
        job.zero_point = read_buffer(), job.result = read_buffer();
        if (wc_check(&job)) return 4;
        char finite = 1;
        for (size_t part = 3; part--;) finite &= run(&job, part, 3);
        fwrite(&finite, 1, 1, stdout);
        wc_buffer outputs[] = {job.scale, job.zero_point, job.result};
        for (int i = 0; i < 3; i++) {
            fwrite(outputs[i].data, 1, outputs[i].bytes, stdout);
            free(outputs[i].data);
        }
        free(job.groups.data);
        fflush(stdout);
    }
    return 0;
}
