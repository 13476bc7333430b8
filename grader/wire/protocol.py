"""What the judge and the worker say to each other. Tensors travel in shared memory instead."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from grader.core.modelled_call import CallTime
from grader.core.record import DeviceName, Launches, Positive, is_confined
from grader.core.tool_results.kernel_report import KernelReport
from grader.core.verdict import Status
from grader.wire.sealing import Binary

# After Answered the worker waits for this byte, so that its chores can't hold up the judge's clock.
GO_ON = b"!"
RELEASED = 0  # the word of the control block that the judge sets once the inputs of a plain call are out


class Message(Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    pass


class Emulating(Struct, frozen=True):
    """How the emulator is to run a solution."""

    machine_code: bytes = b""
    card: str = "h100"  # that it stands for
    is_whole: bool = False  # the solution is shown all the card's SMs, and not just a few
    seed: int = 0  # for the order of the warps
    tries_every_config: bool = False  # each of an autotuned kernel's wins a call in turn
    most_work: int | None = None  # for a build or a call
    peak_flops: float = 1  # the card's
    has_cuda_cpp: bool = False  # the solution seems to, so torch's extensions need a stand-in
    cuda_stand_in: bytes = b""  # the object code that those are linked with


class Start(Message, frozen=True):
    """Start the device and map the shared memory, before any code of the solution runs."""

    device: DeviceName
    cfg: dict[str, Any]
    max_seq: int
    entry_build: str
    entry_step: str
    layouts: bytes  # the pickled Layouts of the weights and cache, of the inputs, and of the answer
    # Pickled: what a solution's ModelNew is made with; None unless the task is a module.
    module_arguments: bytes
    emulating: Emulating
    measure_bandwidth: bool
    own_kernels: dict[str, Binary]  # empty unless sealed calls will be tried
    shows_compiling: bool = False  # by its pulse


class Load(Message, frozen=True):
    """Import the solution. Until then, a call is an empty one."""

    path: str


class Build(Message, frozen=True):
    pass


class Call(Message, frozen=True):
    """After Ready, the judge sends the arguments that hold no tensor, as a pickled dict by place."""

    numbers_size: int  # that pickle's length; 0 if a plain call has none
    echo: bool  # for the self-test: in place of the empty step, one that copies the inputs to the answer


class PlainCall(Call, frozen=True):
    """Then come Answered, GO_ON and Done."""

    spin: bool  # watch the control block for the release; else sleep until the numbers come
    inputs_as_file: bool  # a file's descriptor comes first, to be mapped over the shared inputs
    answer_in_place: bool  # the shared answer gets the tensors' addresses, and the judge reads from there


class SealedCall(Call, frozen=True):
    """Then come Queued, and Done once the answer is in shared memory."""


class Teardown(Message, frozen=True):
    pass


class CheckWeights(Message, frozen=True):
    pass


class StartProfile(Message, frozen=True):
    pass


class StopProfile(Message, frozen=True):
    keep_trace: bool  # leave the profiler's trace in the worker's scratch folder, as TRACE_FILE


class RealCard(Struct, frozen=True):
    """A GPU of this machine's, as NVML describes it."""

    name: str
    capability: tuple[int, int]
    sms: int | None


class StartDryRun(Message, frozen=True):
    """In place of Start, for a worker that only compiles."""

    setup: Start
    # Pickled: the Layout of the weights, the cache and a call's inputs, and some of their bytes.
    sketch: bytes
    runs_blocks: bool  # a few of each launch, for their addresses
    # In place of the target card: compile what a grade on this one would, into its cache.
    card: RealCard | None


class DryRun(Message, frozen=True):
    """Import the solution, build it and call it once. Leaves a DryRunResult in FINDINGS_FILE."""

    path: str


class TraceBlocks(Message, frozen=True):
    """Call `timeline` on the last call's inputs. Leaves its rows in FINDINGS_FILE; null if there is no hook."""


class StartCounters(Message, frozen=True):
    """Tell Nsight Compute, which the worker runs under, to profile from here on."""


class AskEmulator(Message, frozen=True):
    """Leaves an `Emulated` in FINDINGS_FILE."""


TRACE_FILE = "trace.json"
FINDINGS_FILE = "findings.json"
IMPORTING = "import"  # a dry run's pulse, from the start of the import until it ends or uses the fake GPU
MAX_TIMELINE_ROWS = 500_000
Inspection = StartDryRun | DryRun | TraceBlocks | StartCounters | AskEmulator
Request = (
    Start
    | Load
    | Build
    | PlainCall
    | SealedCall
    | Teardown
    | CheckWeights
    | StartProfile
    | StopProfile
    | Inspection
)


class Started(Message, frozen=True):
    protections: list[str]
    gpu: str | None
    toolchain: dict[str, str]
    read_bandwidth: Positive | None

    @property
    def confined(self) -> bool:
        return is_confined(self.protections)


class Done(Message, frozen=True):
    pass


class Ready(Message, frozen=True):
    """The worker has done all that it can for a call without the inputs."""


class Answered(Message, frozen=True):
    """The answer of a plain call can be read."""


class Queued(Message, frozen=True):
    """All the launches of a sealed call are on the stream."""


class Profiled(Message, frozen=True):
    calls: Annotated[list[Annotated[list[Launches], Meta(max_length=10_000)]], Meta(max_length=10_000)]
    daemons: list[bool]  # for each call: a kernel of the solution's that began earlier was still running
    whole: bool  # both of the grader's markers are in the trace
    message: str = ""  # what the profiler printed
    modelled: CallTime | None = None  # the last call's, if the emulator's clock ran


class Failed(Message, frozen=True):
    status: Status
    reason: str
    detail: str
    excess: Annotated[float, Meta(ge=0, le=1e9)] = 0  # how many times the emulator's budget it would take


class Emulated(Struct, frozen=True):
    """What the emulator has to say after a call."""

    call_work: Annotated[int, Meta(ge=0)]  # in warps' instructions, without those of tuning
    calls_owed: Annotated[int, Meta(ge=0)]  # until each config of its autotuned kernels has won one
    configs: Annotated[str, Meta(max_length=200)]  # those that the call used
    notes: Annotated[list[Annotated[str, Meta(max_length=500)]], Meta(max_length=20)]


class DryRunResult(Struct, frozen=True):
    kernels: list[KernelReport]
    failure: Failed | None = None  # as it would be on the card
    doubt: str | None = None  # why the run ended early, with nothing proved
    is_certain: bool = False  # no difference between the fake GPU and the real card could explain the failure
    kernels_per_call: int | None = None  # the fewest of the later calls, if they could be counted
    sampled: CallTime | None = None  # the last of those, timed from a sample of each launch's blocks


Reply = Started | Done | Ready | Answered | Queued | Profiled | Failed
