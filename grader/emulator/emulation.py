"""An emulation: the fake GPU, with the machine behind its launches."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

from grader.core.modelled import KernelTime
from grader.emulator.drivers import releases
from grader.emulator.drivers.autotuning import Tuning, autotuning
from grader.emulator.drivers.triton_driver import triton_driver
from grader.emulator.errors import Deadlock, KernelFault, Race, Unsupported
from grader.emulator.fake_gpu import H100, Gpu, fake_gpu
from grader.emulator.fake_gpu.device import Device
from grader.emulator.fake_gpu.stream_order import Written
from grader.emulator.kernels import Launch
from grader.emulator.machine.state import Op
from grader.emulator.runner import LaunchProgress, Limits, Outcome, Runner
from grader.emulator.timing.cards import Card
from grader.emulator.timing.timer import Timer

SMS_SHOWN = 4
SAMPLED_BLOCKS, SAMPLED_SMS = 16, 2
SHARED_READING = 1.5
TRIAL_WORK = 500_000_000


@dataclass
class Emulation:
    """Running totals, and settings. `bytes_loaded` leaves out atomics, and polls of the same addresses."""

    runner: Runner
    device: Device
    on_launch: Callable[[str], AbstractContextManager[object]] = nullcontext
    launches: int = 0
    bytes_loaded: int = 0
    work: int = 0  # about one for each of a warp's instructions
    call_work: int = 0  # since `begin_call`, without that of tuning
    most_work: float = math.inf  # for a call, or for a trial of a config. Past it, a launch raises OverBudget
    on_progress: Callable[[LaunchProgress], None] = lambda progress: None  # only while a launch does new work
    tuning: Tuning = field(default_factory=Tuning)
    notes: dict[str, None] = field(default_factory=dict)  # what the verdict should say
    is_timed: bool = False  # launches run by the clock, and not in a random order
    last_time: KernelTime | None = None
    timer: Timer | None = None
    _trial: list[float] | None = None  # what the launches of a config that is being tried have taken
    _last_work: int = -1  # the fake GPU's count of work, at the last launch

    def begin_call(self) -> None:
        self.call_work = 0
        self.tuning.begin_call()

    def run(self, launch: Launch) -> Written:
        card, queues = self.runner.card, self.device.queues
        launch.check(card)
        resident, launch = launch.resident_blocks(card), self._runnable(launch, card)
        limits = Limits(self.most_work - self.call_work)
        is_trial = self._trial is not None and self.device.gpu == card
        follows_a_kernel, self._last_work = queues.work_done == self._last_work + 1, queues.work_done
        with self.on_launch(launch.kernel.name):
            self.launches += 1
            if is_trial and Op.ATOMIC not in launch.kernel.program.ops and not launch.kernel.program.can_wait:
                outcome = self._sample(launch, resident, limits.work)
            else:
                self.timer = self.timer or (Timer(Card(card)) if self.is_timed else None)
                # Triton's own tuner empties L2 before each trial.
                timer = Timer(Card(card)) if is_trial else self.timer if self.is_timed else None
                outcome = self._run(launch, resident, limits, timer, follows_a_kernel)
            self.last_time = outcome.time
            if self._trial is not None:
                self._trial.append(outcome.time.us if outcome.time else outcome.work)
            self.bytes_loaded += outcome.bytes_loaded
            self.work, self.call_work = self.work + outcome.work, self.call_work + outcome.work
        return outcome.written

    def _run(
        self, launch: Launch, resident: int, limits: Limits, timer: Timer | None = None, follows: bool = False
    ) -> Outcome:
        reachable = self.device.places.reachable
        return self.runner.run(launch, resident, reachable, follows, limits, self.on_progress, timer)

    def _sample(self, launch: Launch, resident: int, most_work: float) -> Outcome:
        """Two waves of blocks on a few SMs show what all would take, if the blocks don't wait for each other."""
        card, sms = Card(self.runner.card), min(launch.blocks, self.runner.card.multi_processor_count)
        if sms <= SAMPLED_SMS:
            return self._run(launch, resident, Limits(most_work), Timer(card))
        at_once = resident // card.gpu.multi_processor_count
        blocks = min(launch.blocks, SAMPLED_SMS * min(2 * at_once, -(-launch.blocks // sms)))
        run = partial(self._run, launch, SAMPLED_SMS * at_once, Limits(most_work, blocks))
        outcome = run(Timer(card, SAMPLED_SMS, sms))
        # Where that would read the tensors several times over, the blocks that were left out share the reading.
        reuse = outcome.time.dram_bytes / launch.held_bytes if outcome.time and launch.held_bytes else 1
        return run(Timer(card, SAMPLED_SMS, sms, reuse)) if reuse > SHARED_READING else outcome

    def sampled_time(self, launch: Launch) -> KernelTime | None:
        """Of a launch whose tensors have no true values. None if it could depend on them."""
        card = self.runner.card
        with suppress(Race, Unsupported, Deadlock, KernelFault):
            resident, launch = launch.resident_blocks(card), self._runnable(launch, card)
            if not (launch.kernel.program.can_wait or launch.kernel.program.follows_data):
                time = self._sample(launch, resident, TRIAL_WORK).time
                if time and self._trial is not None:
                    self._trial.append(time.us)
                return time
        return None

    @property
    def is_tuning(self) -> bool:
        return self._trial is not None

    def try_blocks(self, launch: Launch) -> None:
        """Run a little of a launch whose tensors have no true values, and raise only what those can't have caused.

        That is the first and last blocks, for their addresses; or a grid that the card can't hold, for a deadlock.
        """
        card = self.runner.card
        resident, program = (
            launch.resident_blocks(card),
            (launch := self._runnable(launch, card)).kernel.program,
        )
        is_crowded = program.can_wait and launch.blocks > resident
        limits = Limits(TRIAL_WORK, launch.blocks if program.can_wait else SAMPLED_BLOCKS)
        try:
            self._run(launch, resident, limits)
        except (Race, Unsupported, Deadlock, KernelFault) as error:
            if (
                is_crowded
                if isinstance(error, Deadlock)
                else isinstance(error, KernelFault) and not program.follows_data
            ):
                raise

    def _runnable(self, launch: Launch, card: Gpu) -> Launch:
        name = launch.kernel.name
        if launch.cluster > 1:
            raise Unsupported(f"{name} is launched in clusters, which needs a GPU")
        try:
            _ = launch.kernel.program
        except Unsupported as missing:
            if not launch.runs_as:
                raise
            try:
                with redirect_stdout(None):  # Triton prints all the PTX that ptxas refuses
                    launch = launch.runs_as()
            except Exception:
                raise missing from None
            self.notes[f"{name} fits this card, but its values and races are those of its code for sm_90"] = (
                None
            )
        return launch

    @contextmanager
    def trial(self) -> Iterator[Callable[[], float]]:
        """Around one config's launch while it is being tuned. Gives its time afterwards."""
        times: list[float] = []
        kept, self._trial = (self._trial, self.call_work), times
        try:
            yield lambda: float(sum(times))
        finally:
            self._trial, self.call_work = kept


@contextmanager
def posing_as(
    gpu: Gpu, on_launch: Callable[[Launch], Written], tuning: Tuning, for_real_gpu: bool = False
) -> Iterator[Device]:
    releases.check_release()
    with fake_gpu(gpu) as device, triton_driver(device, for_real_gpu), autotuning(tuning):
        before, device.on_launch = device.on_launch, on_launch
        try:
            yield device
        finally:
            device.on_launch = before


@contextmanager
def emulating(seed: int, card: Gpu, sms: int | None, for_real_gpu: bool = False) -> Iterator[Emulation]:
    card = replace(card, multi_processor_count=sms) if sms else card
    shown, tuning = (
        card if sms else replace(card, name="emulated GPU", multi_processor_count=SMS_SHOWN),
        Tuning(),
    )
    with posing_as(shown, lambda launch: emulation.run(launch), tuning, for_real_gpu) as device:
        emulation = Emulation(Runner(card, shown.multi_processor_count, seed), device, tuning=tuning)
        tuning.trial = emulation.trial
        yield emulation


@cache
def try_release() -> None:
    if not releases.is_known(releases.installed_release() or ""):
        with emulating(0, H100, None):
            from grader.emulator.drivers.self_test import check_emulation

            check_emulation()
