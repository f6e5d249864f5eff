/* Cuts a product into blocks that stay in the cache, for any unit. */
#include "products.h"

#ifdef WC_X86
#include <stdlib.h>

#include "../x86.h"

#define RIGHT_VALUES (1 << 18) /* that are packed at a time */
#define RIGHT_MULTIPLE 96      /* rows, which every unit's tile divides */
#define LINE 64

int wc_units(const wc_unit *found[WC_MAX_UNITS]) {
    wc_features has = wc_x86_features();
    int count = 0;
#ifdef WC_BUILDS_AMX
    if (has.amx && wc_may_use_tiles()) found[count++] = &wc_unit_amx;
#endif
#ifdef WC_BUILDS_VNNI
    if (has.avx512_vnni) found[count++] = &wc_unit_avx512_vnni;
    if (has.avx_vnni) found[count++] = &wc_unit_avx_vnni;
#endif
    if (has.avx2) found[count++] = &wc_unit_avx2;
    return count;
}

static size_t runs_of(size_t count, size_t size) { return (count + size - 1) / size; }

/* All blocks are equally deep, so that none is too shallow to be worth its sums. */
static size_t block_depth(const wc_unit *unit, size_t depth) {
    return runs_of(runs_of(depth, runs_of(depth, unit->deepest)), unit->multiple) * unit->multiple;
}

static size_t block_bytes(const wc_unit *unit, size_t depth) {
    return unit->header_bytes + 2 * WC_PANEL * block_depth(unit, depth);
}

size_t wc_panel_bytes(const wc_unit *unit, size_t depth) {
    return runs_of(depth, block_depth(unit, depth)) * block_bytes(unit, depth);
}

static wc_panels block_of(const wc_unit *unit, uint8_t *panels, size_t depth, size_t start) {
    size_t own = block_depth(unit, depth);
    return (wc_panels){panels + start / own * block_bytes(unit, depth), wc_panel_bytes(unit, depth), own};
}

static wc_matrix part_of(const wc_matrix *m, size_t row, size_t rows, size_t start, size_t depth) {
    wc_matrix part = *m;
    part.data = wc_at(m, row, start);
    part.rows = least(rows, m->rows - row);
    part.depth = least(depth, m->depth - start);
    return part;
}

void wc_pack(const wc_unit *unit, const wc_matrix *m, uint8_t *panels) {
    size_t depth = block_depth(unit, m->depth);
    for (size_t start = 0; start < m->depth; start += depth) {
        wc_matrix part = part_of(m, 0, m->rows, start, depth);
        unit->pack(&part, 0, block_of(unit, panels, m->depth, start));
    }
}

static void pack_codes(const wc_unit *unit, const wc_codes *codes, size_t row, size_t rows, size_t start, wc_panels to) {
    WC_ALIGNED float decoded[WC_PANEL][WC_DEEPEST + 16]; /* padded, so that its rows do not share the cache's sets */
    for (size_t done = 0; done < rows; done += WC_PANEL, to.data += to.stride) {
        size_t depth = least(to.depth, codes->depth - start);
        wc_matrix values = {decoded, WC_F32, least(WC_PANEL, rows - done), depth, sizeof *decoded, 4};
        wc_decode(codes, row + done, start, &values);
        unit->pack(&values, 1, to);
    }
}

int wc_multiply(const wc_unit *unit, uint8_t *left, const wc_matrix *right, const wc_codes *codes,
                const wc_matrix *result, int adds) {
    size_t depth = right ? right->depth : codes->depth, width = result->depth;
    size_t step = runs_of(RIGHT_VALUES / unit->deepest, RIGHT_MULTIPLE) * RIGHT_MULTIPLE;
    wc_panels packed = {NULL, block_bytes(unit, depth), block_depth(unit, depth)};
    uint8_t *room = malloc(runs_of(least(step, width), WC_PANEL) * packed.stride + LINE);
    if (!room) return 0;
    packed.data = room + (LINE - (uintptr_t)room % LINE);
    for (size_t column = 0; column < width; column += step) {
        wc_matrix sums = part_of(result, 0, result->rows, column, step);
        for (size_t start = 0; start < depth; start += packed.depth) {
            if (right) {
                wc_matrix part = part_of(right, column, step, start, packed.depth);
                unit->pack(&part, 1, packed);
            } else {
                pack_codes(unit, codes, column, sums.depth, start, packed);
            }
            unit->multiply(block_of(unit, left, depth, start), packed, &sums, adds || start);
        }
    }
    free(room);
    return 1;
}
#endif
