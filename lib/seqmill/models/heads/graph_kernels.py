"""LF-MMI's loops over frames as Triton kernels. numerator.py and denominator.py explain the sums.

One program, which is a block of threads, takes one utterance through all its frames, so programs
share nothing that is written. Within a program, a thread reads states that other threads wrote.
A barrier therefore stands between every write and the reads that follow it, and between those reads
and the next write. Triton's interpreter has no threads, so no test on a CPU can show one missing.

Graphs are walked in tiles of a fixed size, so a larger graph needs no more registers and compiles
nothing. Offsets that grow with the batch or its frames have 64 bits.
"""

import triton
import triton.language as tl

# A tile has a state for each of the 512 threads. With one stage, Triton fetches nothing ahead of
# a loop's turn, and so nothing from beyond a barrier.
LAUNCH = {"STATES": 512, "num_warps": 16, "num_stages": 1}
ARCS_PER_TILE = 8


@triton.jit(do_not_specialize=["num_states", "most_arcs"])
def numerator_sums(
    emitted: tl.tensor,  # [time, 2S]
    sums: tl.tensor,  # [time, 2S]: the first row is given, and the others are written.
    sources: tl.tensor,  # [most_arcs, 2S]
    weights: tl.tensor,  # [most_arcs, 2S]
    first_states: tl.tensor,  # [batch + 1]
    lengths: tl.tensor,
    never: float,
    num_states: int,
    most_arcs: int,
    STATES: tl.constexpr,
) -> None:
    utterance, direction = tl.program_id(0), tl.program_id(1)
    row_size = 2 * tl.cast(num_states, tl.int64)
    begin = direction * num_states + tl.load(first_states + utterance)
    end = direction * num_states + tl.load(first_states + utterance + 1)
    for frame in range(1, tl.load(lengths + utterance)):
        row = frame * row_size
        for first in range(begin, end, STATES):
            state = first + tl.arange(0, STATES)
            inside = state < end
            # A running logsumexp over the arcs into each state.
            largest, total = tl.full([STATES], never, tl.float32), tl.full([STATES], 1, tl.float32)
            for rank in range(most_arcs):
                weight = tl.load(weights + rank * row_size + state, inside, other=never)
                source = tl.load(sources + rank * row_size + state, inside, other=0)
                # Padding arcs come from state 0, which is another program's, so they are not read.
                term = weight + tl.load(sums + row - row_size + source, weight > never, other=0.0)
                larger = tl.maximum(largest, term)
                total = total * tl.exp(largest - larger) + tl.exp(term - larger)
                largest = larger
            own = tl.load(emitted + row + state, inside, other=0.0)
            tl.store(sums + row + state, own + largest + tl.log(total), inside)
        tl.debug_barrier()


@triton.jit
def _row_products(
    row_starts: tl.tensor,
    row_lengths: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    rows: tl.tensor,
    inside: tl.tensor,
    vector: tl.tensor,
    ARCS: tl.constexpr,
) -> tl.tensor:
    """Some rows of a `SparseMatrix`, times a vector. It takes as long as their longest row."""
    starts = tl.load(row_starts + rows, inside, other=0)
    lengths = tl.load(row_lengths + rows, inside, other=0)
    products = tl.full([rows.shape[0], ARCS], 0, tl.float32)
    for first in range(0, tl.max(lengths, 0), ARCS):
        rank = first + tl.arange(0, ARCS)[None, :]
        entry, exists = starts[:, None] + rank, rank < lengths[:, None]
        column = tl.load(columns + entry, exists, other=0)
        value = tl.load(values + entry, exists, other=0.0)
        products += value * tl.load(vector + column, exists, other=0.0)
    return tl.sum(products, 1)


@triton.jit(do_not_specialize=["batch_size", "num_states", "num_outputs"])
def denominator_forward(
    emissions: tl.tensor,  # [time, batch, outputs]
    lengths: tl.tensor,
    row_starts: tl.tensor,  # These four are the matrix `to_moves`.
    row_lengths: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    order: tl.tensor,  # [N]: the states, so that a tile's have about as many arcs in.
    outputs: tl.tensor,  # [2N]
    start: tl.tensor,  # [N]
    leak: tl.tensor,  # [N]
    alphas: tl.tensor,  # [batch, N]: from `leak` to the values after the last frame.
    moves: tl.tensor,  # Written: [time, batch, 2N]
    scales: tl.tensor,  # Written: [time, batch]
    batch_size: int,
    num_states: int,
    num_outputs: int,
    STATES: tl.constexpr,
    ARCS: tl.constexpr,
) -> None:
    utterance = tl.program_id(0).to(tl.int64)
    alpha = alphas + utterance * num_states
    for frame in range(tl.load(lengths + utterance)):
        row = tl.cast(frame, tl.int64) * batch_size + utterance
        emission, move = emissions + row * num_outputs, moves + row * 2 * num_states
        total = tl.full([STATES], 0, tl.float32)
        for first in range(0, num_states, STATES):
            inside = first + tl.arange(0, STATES) < num_states
            state = tl.load(order + first + tl.arange(0, STATES), inside, other=0)
            enters = _row_products(
                row_starts, row_lengths, columns, values, state, inside, alpha, ARCS
            )
            enters += tl.load(start + state, inside & (frame == 0), other=0.0)
            enters *= tl.load(emission + tl.load(outputs + state))
            stays = tl.load(alpha + state, inside, other=0.0)
            stays *= tl.load(emission + tl.load(outputs + num_states + state))
            tl.store(move + state, enters, inside)
            tl.store(move + num_states + state, stays, inside)
            total += enters + stays
        scale = tl.sum(total, 0)
        tl.store(scales + row, scale)
        tl.debug_barrier()  # All of `move` is written, and all of `alpha` has been read.

        for first in range(0, num_states, STATES):
            state = first + tl.arange(0, STATES)
            inside = state < num_states
            reached = tl.load(move + state, inside) + tl.load(move + num_states + state, inside)
            tl.store(alpha + state, reached / scale + tl.load(leak + state, inside), inside)
        tl.debug_barrier()


@triton.jit(do_not_specialize=["batch_size", "num_states", "num_outputs"])
def denominator_backward(
    emissions: tl.tensor,
    lengths: tl.tensor,
    row_starts: tl.tensor,  # These four are the matrix `to_origins`.
    row_lengths: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    order: tl.tensor,  # [N]: the states, so that a tile's have about as many arcs out.
    outputs: tl.tensor,
    leak: tl.tensor,
    scales: tl.tensor,
    betas: tl.tensor,  # [batch, N]: at first those of the last frame, and then scratch space.
    onwards: tl.tensor,  # Scratch space, [batch, 2N]: the weight of each move and all after it.
    after_moves: tl.tensor,  # Written: [time, batch, N], the weight of all that follows a move.
    batch_size: int,
    num_states: int,
    num_outputs: int,
    STATES: tl.constexpr,
    ARCS: tl.constexpr,
) -> None:
    utterance = tl.program_id(0).to(tl.int64)
    beta, onward = betas + utterance * num_states, onwards + utterance * 2 * num_states
    length = tl.load(lengths + utterance)
    for frames_done in range(length):
        row = (length - 1 - frames_done) * batch_size + utterance
        emission = emissions + row * num_outputs
        total = tl.full([STATES], 0, tl.float32)
        for first in range(0, num_states, STATES):
            state = first + tl.arange(0, STATES)
            inside = state < num_states
            share = tl.load(leak + state, inside, other=0.0)
            total += share * tl.load(beta + state, inside, other=0.0)
        leaked, scale = tl.sum(total, 0), tl.load(scales + row)

        for first in range(0, num_states, STATES):
            state = first + tl.arange(0, STATES)
            inside = state < num_states
            after = (tl.load(beta + state, inside) + leaked) / scale
            enters = tl.load(emission + tl.load(outputs + state, inside, other=0))
            stays = tl.load(emission + tl.load(outputs + num_states + state, inside, other=0))
            tl.store(after_moves + row * num_states + state, after, inside)
            tl.store(onward + state, after * enters, inside)
            tl.store(onward + num_states + state, after * stays, inside)
        tl.debug_barrier()  # All of `onward` is written, and all of `beta` has been read.

        for first in range(0, num_states, STATES):
            inside = first + tl.arange(0, STATES) < num_states
            state = tl.load(order + first + tl.arange(0, STATES), inside, other=0)
            sums = _row_products(
                row_starts, row_lengths, columns, values, state, inside, onward, ARCS
            )
            tl.store(beta + state, sums, inside)
        tl.debug_barrier()
