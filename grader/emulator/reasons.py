"""Why the machine has stopped, in words that name the lines and the fix."""

from collections import defaultdict
from typing import NamedTuple

from grader.emulator.errors import Deadlock, KernelFault, OverBudget, Race
from grader.emulator.kernels import Launch
from grader.emulator.machine.races import Missing
from grader.emulator.machine.state import (
    LOCAL_WINDOW,
    SHARED_START,
    SHARED_WINDOW,
    Agent,
    Conflict,
    Machine,
    Mark,
    Stop,
    Trait,
)
from grader.emulator.native.values import LANES, set_bits
from grader.emulator.ptx.parse import SourcePlace
from grader.emulator.regions import Regions


class Words(NamedTuple):
    """What a language calls things."""

    barrier: str
    release: str
    acquire: str
    acquire_trap: str
    acquire_too: str  # for an atomic that already releases
    poll: str
    grid_wait: str
    ordinary_load: str
    early_copy: str
    pipelining: str = ""  # where the compiler makes asynchronous copies of a loop's loads


_TRITON = Words(
    "tl.debug_barrier()",
    'a sem="release" atomic',
    'sem="acquire"',
    "; Triton may delete an acquire whose result is unused",
    'sem="acq_rel"',
    'tl.atomic_add(p, 0, sem="acquire"), or poll the data itself with volatile=True',
    "gdc_wait()",
    "Use an ordinary load",
    "Pipelining issues a loop's loads some turns early; num_stages=1 stops that",
    ". Pipelining may have moved this load ahead of its wait, or of a store; num_stages=1 stops that",
)
WORDS = {
    "triton": _TRITON,
    "gluon": _TRITON._replace(barrier="the block's barrier", early_copy="Wait for it first", pipelining=""),
    "cuda": Words(
        "__syncthreads()",
        "__threadfence() and an atomic",
        "a __threadfence() after it",
        "",
        "a __threadfence() after it",
        "an atomic or a volatile load",
        "cudaGridDependencySynchronize()",
        "Load it without __ldg, and not through a const __restrict__ pointer",
        "Wait for the copy, and then call __syncthreads()",
    ),
}
_UNFINISHED = {
    Agent.COPY: "an asynchronous copy, which may run at any time until it is waited for",
    Agent.WGMMA: "a matrix product, which may read at any time until it is waited for",
    Agent.BULK_SOURCE: "a bulk copy, which may read at any time until it is waited for",
    Agent.BULK_STORE: "a bulk copy, and Triton waits only until that has read its source."
    " Use an ordinary store, or `cp.async.bulk.wait_group 0` before the barrier",
    Agent.BULK_LOAD: "a bulk copy, which may run at any time until its mbarrier is waited for",
}
_VERBS = {"ld": "load", "st": "store", "atom": "atomic", "red": "atomic", "cp": "copy", "mbarrier": "thread"}


def error_of(m: Machine, launch: Launch, regions: Regions, resident: int, before: Launch | None) -> Exception:
    if m.stop == Stop.TOO_LARGE:
        return OverBudget(
            f"{launch.kernel.name} would take too much memory to emulate", m.block_count / max(m.started, 1)
        )
    if m.stop == Stop.RACE:
        return Race(_race(m, launch, before))
    if m.stop == Stop.DEADLOCK:
        return Deadlock(_deadlock(m, launch, resident))
    statement, sources = launch.kernel.program.statements[m.site.number], launch.kernel.module.sources
    name = statement.opcode.partition(".")[0]
    what = f"block {m.warp.block.seat.number}'s {_VERBS.get(name, name)}"
    causes = {
        Stop.TRAP: f"block {m.warp.block.seat.number} ran a trap",
        Stop.BOUNDS: f"{what} is out of bounds ({_whereabouts(m, regions)})",
        Stop.ALIGNMENT: f"{what} is not aligned to its size",
        Stop.INVALID: f"{what} has an operand that a GPU would refuse",
        Stop.UNINITIALISED: f"{what} uses an mbarrier that has not been initialised",
    }
    if m.stop == Stop.DIVERGENT_BARRIER:
        other = sources.brief(_place(launch, m.other.site))
        return KernelFault(
            f"some threads of block {m.warp.block.seat.number} wait at {sources.brief(statement.place)} and others at"
            f" {other}; all must reach the same barrier, so move it out of the branch"
        )
    advice = _keeping_in_bounds(m) if m.stop == Stop.BOUNDS else ""
    return KernelFault(f"{causes[Stop(m.stop)]}, at {sources.whole(statement.place)}{advice}")


def _keeping_in_bounds(m: Machine) -> str:
    home = m.site.region
    if m.site.stays_home and home.high - home.low > 2**31 and m.at_fault < home.low:
        return ". An offset of 32 bits overflows in a tensor this large; compute it in 64"
    return ". Check its offsets and strides, and guard it at the edge"


def _place(launch: Launch, site: int) -> SourcePlace:
    return launch.kernel.program.statements[site].place if site >= 0 else ()


def _whereabouts(m: Machine, regions: Regions) -> str:
    address = m.at_fault
    if address >> 56 == SHARED_WINDOW >> 56:
        offset = (address - SHARED_START + 2**31) % 2**32 - 2**31
        return f"byte {offset:,} of {m.shared_bytes:,} in shared memory"
    if address >> 56 == LOCAL_WINDOW >> 56:
        return f"byte {address - LOCAL_WINDOW:,} of {m.local_bytes:,} in local memory"
    if m.site.stays_home:
        home = m.site.region
        return f"byte {address - home.low:,} of a tensor of {home.high - home.low:,}"
    spans = [(each.data_ptr(), each.nbytes()) for each in regions.storages]
    near = [(abs(address - start - size // 2) / size, address - start, size) for start, size in spans]
    distance, offset, size = min(near, default=(9, 0, 0))
    return f"byte {offset:,} of a tensor of {size:,}" if distance < 1.5 else "it is in no tensor"


def _deadlock(m: Machine, launch: Launch, resident: int) -> str:
    waiting = defaultdict(list)
    for seat in (m.seats[index] for index in range(m.seat_count)):
        if block := seat.block:
            warps = [block.warps[number] for number in set_bits(block.alive)]
            polls = [
                w.poll_site for w in warps if w.poll_site and (block.asleep | block.ready) >> w.number & 1
            ]
            for place in dict.fromkeys(
                _place(launch, site.number) for site in polls or [w.site for w in warps if w.site]
            ):
                waiting[launch.kernel.module.sources.whole(place)].append(seat.number)
    first, *others = [
        f"block {blocks[0]} waits at {place}" if len(blocks) == 1 else f"{len(blocks)} blocks wait at {place}"
        for place, blocks in sorted(waiting.items(), key=lambda item: -len(item[1]))
    ] or ["its blocks wait for each other"]
    crowded = f"only {resident} of the grid's {launch.blocks} blocks fit on the device at once"
    if m.started < m.block_count and launch.kernel.program.can_wait:
        return "; ".join(
            [first, f"{crowded}, so launch no more than that if they wait for each other", *others]
        )
    advice = "Check that each signal is sent, and that the value waited for is right in every call"
    if not launch.kernel.program.can_wait:
        advice = "Check each barrier's count of arrivals, and an mbarrier's phase and expected bytes"
    return f"{'; '.join([first, *others])}. {advice}"


def _race(m: Machine, launch: Launch, before: Launch | None) -> str:
    program, sources, words = (
        launch.kernel.program,
        launch.kernel.module.sources,
        WORDS[launch.kernel.module.language],
    )
    first, second = (m.other, m.own) if m.conflict == Conflict.WRITE_LOAD else (m.own, m.other)
    here = sources.brief(_place(launch, m.own.site))
    if m.conflict == Conflict.GRID_WAIT and before:
        there = before.kernel.module.sources.brief(_place(before, m.other.site))
        return (
            f"{launch.kernel.name} may start before {before.kernel.name} has ended, and reaches at {here} what that"
            f" uses at {there}. Call {words.grid_wait} first, and outside any loop, whose loads pipelining issues early"
        )
    within = first.who >> 8 == second.who >> 8
    agents = [program.agents[(mark.who & 255) // LANES] for mark in (first, second)]

    def who(mark: Mark, agent: Agent) -> str:
        order = (mark.who >> 8) - m.first_serial
        block = f"block {order + m.skipped * (2 * order >= m.block_count)}"
        return (
            f"warp {mark.who % LANES} of {block}"
            if within and agent not in (Agent.WGMMA, Agent.BULK_LOAD)
            else block
        )

    at_first, at_second = (sources.brief(_place(launch, mark.site)) for mark in (first, second))
    verb = "writes" if m.conflict == Conflict.WRITE_WRITE else "loads"
    one, other = who(first, agents[0]), who(second, agents[1])
    clash = f"{one} {verb} at {at_first} what {other} writes at {at_second}"
    if is_one_store := m.conflict == Conflict.WRITE_WRITE and at_first == at_second:
        clash = f"{one} and {other} write different values to one address at {at_first}"
    if m.conflict == Conflict.READ_ONLY:
        return (
            f"{clash}, through the read-only cache (ld.global.nc), which may hold the old value."
            f" {words.ordinary_load}"
        )
    if m.conflict == Conflict.PROXY:
        return f"{clash}. A bulk copy may miss ordinary stores unless `fence.proxy.async` comes between"
    traits = int(program.sites["traits"][first.site])
    earlier = agents[m.conflict != Conflict.WRITE_LOAD]
    if m.conflict != Conflict.WRITE_WRITE and traits & Trait.POLLS and not traits & Trait.STRONG:
        advice = f"The compiler may do a plain load only once; poll with {words.poll}"
    elif not within and (wait := launch.kernel.deleted_wait()):
        advice = f"The compiler may do a plain load only once, and has deleted {sources.brief(wait)}"
        advice += f"; poll with {words.poll}"
    elif earlier != Agent.WARP and (within or earlier == Agent.BULK_STORE):
        advice = f"The earlier is {_UNFINISHED[earlier]}" + f". {words.early_copy}" * (earlier == Agent.COPY)
    elif within and is_one_store:
        advice = f"Check its offsets and strides; if each turn of a loop overwrites, call {words.barrier} between turns"
    elif within:
        advice = f"Call {words.barrier} between them"
    elif m.conflict == Conflict.WRITE_WRITE:
        advice = (
            "Give each block its own part, or add with an atomic to memory that an earlier launch has cleared"
        )
    elif m.conflict == Conflict.WRITE_LOAD and m.missing_link == Missing.SIGNAL:
        advice = (
            "The reader must wait for the writer's signal in this call, or else the writer for the reader's"
        )
    elif m.missing_link == Missing.SIGNAL:
        advice = (
            f"The writer must call {words.barrier} and then signal with {words.release}, which the reader waits for"
            f" with {words.acquire}, on a flag that no earlier call has left set"
        )
    elif m.missing_link == Missing.BARRIER:
        release = sources.brief(_place(launch, m.missing_site))
        advice = f"One thread makes the release at {release}, maybe before the others' stores"
        advice += f"; call {words.barrier} before it"
    else:
        releases = int(program.sites["traits"][m.missing_site]) & Trait.RELEASES
        needed = words.acquire_too if releases else words.acquire + words.acquire_trap
        advice = (
            f"The signal is read at {sources.brief(_place(launch, m.missing_site))}, which needs {needed}"
        )
    if launch.kernel.module.language == "cuda" and not within:
        advice += ". Or call grid.sync() between the two"
    return f"{clash}, and nothing orders the two. {advice}{words.pipelining * (Agent.COPY in agents)}"
