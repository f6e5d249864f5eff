"""The fused primitive as one Triton kernel, for GPUs. It mirrors arithmetic.py, and gives the same bytes."""
# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl

from ...arithmetic import EPSILON
from ..base import Job

_BLOCK_VALUES = 4096
_EPSILON = tl.constexpr(EPSILON)
_MAGIC = tl.constexpr(1.5 * 2**23)  # adding it rounds to even, and leaves the whole number in the low bits
_INFINITY = tl.constexpr(float("inf"))


def supports(job: Job) -> bool:
    """The 4 and 8-bit integers, but not groups that share a byte with their neighbours."""
    if job.primitive.format.table is not None or job.primitive.format.bits < 4:
        return False
    _, size, inner = job.groups.shape
    return job.primitive.decompresses or job.primitive.format.bits == 8 or inner > 1 or size % 2 == 0


def run(job: Job) -> torch.Tensor:
    """Starts the job. Returns a scalar on the device: whether the weight is finite."""
    (outer, size, inner), primitive, fmt = job.groups.shape, job.primitive, job.primitive.format
    span = max(2, min(triton.next_power_of_2(size), _BLOCK_VALUES // 2 if inner == 1 else 32))
    block = _BLOCK_VALUES // span
    finite = torch.ones((), dtype=torch.int8, device=job.groups.device)
    with torch.accelerator.device_index(job.groups.device.index):
        _kernel[(outer * triton.cdiv(inner, block) if inner > 1 else triton.cdiv(outer, block),)](
            job.groups,
            job.scale,
            job.scale if job.zero_point is None else job.zero_point,
            job.result,
            finite,
            outer,
            inner,
            SIZE=size,
            IN_ROWS=inner == 1,
            BLOCK=block,
            SPAN=span,
            BITS=fmt.bits,
            LOWEST=float(fmt.lowest),
            HIGHEST=float(fmt.highest),
            FITS=primitive.fits_scale,
            DECOMPRESSES=primitive.decompresses,
            INVERT=primitive.invert_scale,
            enable_fp_fusion=False,
        )
    return finite


@triton.jit
def _nearest(x: tl.tensor) -> tl.tensor:
    rounded = (x + _MAGIC) - _MAGIC
    return tl.where(rounded == 0, x * 0.0, rounded)  # a zero keeps its sign


@triton.jit
def _fit(low: tl.tensor, high: tl.tensor, LOWEST: tl.constexpr, HIGHEST: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    if LOWEST < 0:
        scale = tl.div_rn(tl.where(tl.abs(low) >= high, tl.abs(low), -high), -LOWEST)
    else:
        scale = tl.div_rn(tl.maximum(high, 0.0) - tl.minimum(low, 0.0), HIGHEST)
    scale = tl.where(tl.abs(scale) < _EPSILON, _EPSILON, scale)
    return scale, _nearest(tl.minimum(tl.div_rn(tl.abs(tl.minimum(low, 0.0)), scale), HIGHEST))


@triton.jit
def _kernel(
    groups: tl.tensor,
    scales: tl.tensor,
    zero_points: tl.tensor,
    result: tl.tensor,
    finite: tl.tensor,
    outer: int,
    inner: int,
    SIZE: tl.constexpr,
    IN_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    SPAN: tl.constexpr,
    BITS: tl.constexpr,
    LOWEST: tl.constexpr,
    HIGHEST: tl.constexpr,
    FITS: tl.constexpr,
    DECOMPRESSES: tl.constexpr,
    INVERT: tl.constexpr,
) -> None:
    """One program takes BLOCK groups, SPAN values of each at a time."""
    program, lane, step = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK), tl.arange(0, SPAN)
    if IN_ROWS:
        first_group, stride = program * BLOCK, 1
        first_value, remaining = first_group * SIZE, outer - first_group
        offsets = lane[:, None] * SIZE + step[None, :]
    else:
        slab, column = program // tl.cdiv(inner, BLOCK), program % tl.cdiv(inner, BLOCK) * BLOCK
        first_group, stride = slab * inner + column, tl.cast(inner, tl.int64)
        first_value, remaining = slab * SIZE * inner + column, inner - column
        offsets = lane[:, None] + step[None, :] * stride
    live = lane < remaining

    low, high = tl.full([BLOCK], _INFINITY, tl.float32), tl.full([BLOCK], -_INFINITY, tl.float32)
    x = tl.zeros([BLOCK, SPAN], tl.float32)
    for start in range(0, SIZE, SPAN):
        mask = live[:, None] & (start + step < SIZE)[None, :] if SIZE % SPAN else live[:, None]
        x = tl.load(groups + first_value + start * stride + offsets, mask, 0.0).to(tl.float32)
        inside = (start + step < SIZE)[None, :] if SIZE % SPAN else True
        low = tl.minimum(low, tl.min(tl.where(inside, x, _INFINITY), 1))
        # Maxima drop NaN, so it goes in as infinity.
        high = tl.maximum(high, tl.max(tl.where(inside, tl.where(x == x, x, _INFINITY), -_INFINITY), 1))
    tl.store(finite + 0 * lane, 0, (low == -_INFINITY) | (high == _INFINITY))

    if FITS:
        scale, zero_point = _fit(low, high, LOWEST, HIGHEST)
        tl.store(scales + first_group + lane, scale, live)
        if LOWEST == 0:
            tl.store(zero_points + first_group + lane, zero_point.to(tl.uint8), live)
    else:
        scale = tl.load(scales + first_group + lane, live, 1.0)
        if LOWEST == 0:
            zero_point = tl.load(zero_points + first_group + lane, live, 0).to(tl.float32)

    for start in range(0, SIZE, SPAN):
        mask = live[:, None] & (start + step < SIZE)[None, :] if SIZE % SPAN else live[:, None]
        at = first_value + start * stride
        if SIZE > SPAN:
            x = tl.load(groups + at + offsets, mask, 0.0).to(tl.float32)
        steps = x * tl.div_rn(1.0, scale)[:, None] if INVERT else tl.div_rn(x, scale[:, None])
        if LOWEST == 0:
            steps += zero_point[:, None]
        steps = tl.minimum(tl.maximum(steps, LOWEST), HIGHEST)
        codes = (steps + _MAGIC).to(tl.int32, bitcast=True)
        if DECOMPRESSES:
            steps = _nearest(steps)
            if LOWEST == 0:
                steps -= zero_point[:, None]
            tl.store(result + at + offsets, steps * scale[:, None], mask)
        elif BITS == 8:
            tl.store(result + at + offsets, codes.to(tl.uint8), mask)
        elif IN_ROWS:
            even, odd = tl.split(tl.reshape(codes, [BLOCK, SPAN // 2, 2]))
            pair = tl.arange(0, SPAN // 2)
            where = result + first_group * (SIZE // 2) + start // 2 + lane[:, None] * (SIZE // 2) + pair[None, :]
            pairs_live = live[:, None] & (start // 2 + pair < SIZE // 2)[None, :] if SIZE % SPAN else live[:, None]
            tl.store(where, (even & 15 | odd << 4).to(tl.uint8), pairs_live)
        else:
            even, odd = tl.split(tl.reshape(tl.trans(codes), [SPAN, BLOCK // 2, 2]))
            pair = tl.arange(0, BLOCK // 2)
            where = result + at // 2 + step[:, None] * (stride // 2) + pair[None, :]
            pairs_live = (start + step < SIZE)[:, None] & (2 * pair < remaining)[None, :]
            tl.store(where, (even & 15 | odd << 4).to(tl.uint8), pairs_live)
