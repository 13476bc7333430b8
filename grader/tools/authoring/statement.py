"""A task's statement, in Markdown, from its spec's fields and the rules that all tasks share."""

import inspect
import json
import re
import textwrap
from typing import Any

from grader.core.text import in_bytes
from grader.judge.checks.gates import MAX_BYTES_TO_HOST
from grader.task import Task
from grader.task.hooks import BUILD_PARAMETERS
from grader.task.modules.source import PART_TOLS, RUN, TRAINING, module_in

_FILES = "A Python file. On disk, it may import sibling modules, or be a folder's `solution.py`."
_RULES = """\
- Inputs and weights are read-only, and their addresses may change.
- The inputs are ready in the order of the current stream, and the answer must be too. A side stream
  that reads them must first wait for the current one.
- The answer has the reference's shape and dtype, whatever is stored inside. It may be the same buffer each
  time, or a strided view.
- Any precision that passes the checks is legal, quantised weights included. The leaderboard shows the error.
- A daemon kernel may spin between calls, on a non-blocking stream. Stop it in `teardown`.
  If it leaves no room on any SM, set `HAND_OVER = "plain"` at the top of the file.
- No input is used twice, so there is no answer worth remembering."""


def statement(task: Task, code: str = "") -> str:
    """`code` is shown in place of the whole reference, and after the prose if the task has any."""
    spec = task.spec
    sections = {
        "The computation": [spec.spec_md or code or reference(task), code if spec.spec_md else ""],
        "What to write": [_module_interface(task) if task.is_module else _interface(task), spec.contract_md],
        "Rules": [_RULES, spec.faithfulness_md],
        "Checks": [_checks(task), spec.correctness_md, spec.precision_md],
        "Gates": [_gates(task), spec.gates_md],
        "Reward": [_reward(task), spec.regime_md, spec.perf_md],
    }
    parts = [f"# {' '.join(spec.title.split())}", spec.blurb, spec.intro_md]
    for heading, texts in sections.items():
        parts += texts if texts[0].lstrip().startswith("## ") else [f"## {heading}", *texts]
    return "\n\n".join(part.strip() for part in parts if part.strip()) + "\n"


def reference(task: Task) -> str:
    source = module_in(task.spec.model_src) or task.spec.model_src
    source = re.sub(r"\n{4,}", "\n\n\n", source)  # where its SPEC was
    neighbours = [f"`{path}`:\n\n{fenced(text)}" for path, text in task.spec.neighbours.items()]
    return "\n\n".join([f"This reference defines it:\n\n{fenced(source)}", *neighbours])


def fenced(source: str, language: str = "python") -> str:
    """The fence is longer than any in the source."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", source)), default=0))
    return f"{fence}{language}\n{source.strip()}\n{fence}"


def _interface(task: Task) -> str:
    spec = task.spec
    arguments = spec.step_sig or ", ".join(
        str(each.replace(annotation=each.empty))
        for each in inspect.signature(task.hooks.step).parameters.values()
    )
    functions = [
        (
            f"{spec.entry_build}({BUILD_PARAMETERS})",
            f"Return a handle of any type. Not timed. A grade builds several, each starting afresh.\n\n{spec.arg_doc}",
        ),
        (
            f"{spec.entry_step}({arguments}) -> {spec.step_ret or 'answer'}",
            spec.step_doc or "One timed call.",
        ),
        ("teardown(handle)", "Optional. Stop whatever the build left running."),
    ]
    source = "\n\n".join(
        f"def {head}:\n{textwrap.indent(_docstring(doc), '    ')}" for head, doc in functions
    )
    sizes = f"`cfg` holds {listed(spec.cfg) or 'nothing'}.{_batch(task)}{_positions(task, arguments)}"
    return f"{_FILES}\nThe tensors that it is given are already on the device.\n\n{fenced(source)}\n\n{sizes}"


def _batch(task: Task) -> str:
    """Nothing for a task that has no use for the batch."""
    spec = task.spec
    described = f"{spec.spec_md or spec.model_src} {spec.arg_doc} {spec.step_doc} {spec.contract_md}"
    return f" The batch is {spec.batch}." if spec.batch != 1 or re.search(r"\bbatch\b", described) else ""


def _positions(task: Task, arguments: str) -> str:
    """A cache need not grow: it may be a recurrent state, whose calls have no position."""
    spec = task.spec
    if not task.hooks.make_kv_cache:
        return ""
    if not (spec.prefill_len or "position" in arguments):
        return f"\n`max_seq_len` is {spec.max_seq}, and no handle gets more calls than that."
    return (
        f"\nA handle's first call is at position {spec.prefill_len}, and each later call is one position further on."
        f"\nThe handle is built again before the position reaches `max_seq_len`, which is {spec.max_seq}."
    )


def _module_interface(task: Task) -> str:
    spec, settings = task.spec, task.settings
    mode, numbers = "train" if settings.pop(TRAINING) else "eval", listed(settings)
    sizes = f"\n\nThe real size has these top-level numbers, whatever the file says: {numbers}." * bool(
        numbers
    )
    return f"""\
{_FILES}
It defines `class ModelNew(torch.nn.Module)`, which takes the same arguments as `Model`, in `__init__` and in `forward`.
The grader makes it, moves it to the device, and copies `Model`'s parameters and buffers into those of the same names
and shapes. None of that is timed. It then runs in `{mode}()` mode, without gradients.
Layers that `__init__` makes as `Model` does, in the same order, already hold `Model`'s values there, so it may fold or
repack them. Gains, shifts and running statistics have random values, not a fresh module's ones and zeros.
Normal inputs change in scale from call to call.
If `Model` keeps state from call to call, so must `ModelNew`, which may write to its own buffers. Only answers are
compared, so the state may take any form. It starts afresh whenever the grader makes a new module.

In place of the class, it may define `{spec.entry_build}({BUILD_PARAMETERS})`, whose `weights` are `Model`'s tensors
by name and which returns a handle, and `{spec.entry_step}(handle, *inputs)`.
Either form may add `teardown(handle)`.{sizes}"""


def listed(settings: dict[str, Any]) -> str:
    return ", ".join(f"`{key}` = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())


def _docstring(text: str) -> str:
    text = text.strip()
    return f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'


def _checks(task: Task) -> str:
    tol = task.spec.tol
    but = ",\napart from the choices that the reference adopts from your answer" if task.hooks.follow else ""
    near = (
        f"`‖got − expected‖ ≤ {tol:g} · ‖expected‖` in the Frobenius norm. Where huge numbers, such as a mask's,\n"
        f"stand far above the rest, the rest must meet that by themselves too. Integer tensors must be equal{but}."
    )
    if task.is_module:
        near += (
            f"\nEach row, column and run of {RUN} numbers must be within {PART_TOLS * tol:g} of its own norm,"
            " unless rounding moves the reference's as far."
        )
    bound = near if tol else "its values are equal."
    return (
        "Every call's answer is checked against the reference, the timed ones too: its type, shape and dtype,\n"
        f"that it has no NaN, that its infinities are exactly the reference's, and that\n{bound}"
    )


def _gates(task: Task) -> str:
    spec = task.spec
    return f"""\
A right solution that fails a gate gets no reward. A dense copy within one dtype is not a kernel, nor is a
true memset. On a GPU and in the emulator, `zero_`, `zeros`, casts and strided copies are kernels.

- Kernels per call: at most {spec.max_kernels_per_step:g}.
- A call's longest kernel has at least {spec.min_dominant_share * 100:g}% of its kernel time.
- No host in the loop: on a GPU, a call copies at most {MAX_BYTES_TO_HOST} bytes to the host.
- The gates apply to the very calls that are timed, and on a GPU the trace must account for their time.

The longest kernel must also be one that you compiled. If it is one of torch's operators, the solution passes, but its
score is that of a failed gate."""


def _reward(task: Task) -> str:
    spec = task.spec
    unfused = f" Unfused, a call is about {spec.unfused_kernels:,} kernels." if spec.unfused_kernels else ""
    return (
        f"The reward is in {spec.reward_metric}: a call's work, which counts as {spec.reward_work:,.10g}, divided by"
        f" its time in seconds.\nThat time is the median of {spec.decode_steps} calls, which follow one untimed call"
        " on a new handle.\n"
        f"A call is timed from when its inputs can be known until its answer is complete. On a GPU the step is"
        f" queued before that, so its time on the host is free unless it waits for the device.{unfused}{_counted(task)}"
    )


def _counted(task: Task) -> str:
    if "flops" not in (counted := task.counted):
        return ""
    products = f", and its products take {counted['flops']:,.0f} FLOPs" if counted["flops"] else ""
    return f"\nA call reads and writes at least {in_bytes(counted['bytes'])}{products}."
