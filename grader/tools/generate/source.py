"""A plan as the text of a module's file."""

import json
import re
import textwrap
from functools import cache

from grader.core import paths
from grader.tools.generate.kinds import KINDS, SMALL, Sizes
from grader.tools.generate.plans import LEVELS, TaskPlan
from grader.tools.models.trimming import ParsedCode
from grader.tools.templates import rendered

_ANNOTATION = re.compile(r": (int|float|Tensor)(?=[,)]|=)| -> .+(?=:\n)|Tensor, (?=nn\n)")


def source_of(plan: TaskPlan) -> str:
    block, depth, ending = plan.structure
    arguments = _sizes_of(*block, *ending) + ["depth"] * (depth > 1)
    sizes = {name: size for name, size in plan.sizes._asdict().items() if name in ("batch", *arguments)}
    small = {name: most for name, size in sizes.items() if size > (most := getattr(SMALL, name))}
    sizes |= {"depth": depth} if depth > 1 else {}
    return rendered(
        "generate/task.py",
        **plan._asdict() | plan.structure._asdict() | {"sizes": sizes},
        KINDS=KINDS,
        sizes_of=_sizes_of,
        summary=_summary(plan),
        definitions=_definitions(frozenset(block + ending), plan.linear, plan.activation),
        arguments=arguments,
        small=json.dumps(small, indent=4 if len(small) > 6 else None),
        tol=LEVELS[plan.level].tol,
    )


def _summary(plan: TaskPlan) -> str:
    block, depth, ending = plan.structure
    text = {1: "", 2: "twice over: ", 3: "three times over: "}[depth]
    text += ", then ".join(KINDS[name].phrase for name in block)
    text += "".join(f"; and last, {KINDS[name].phrase}" for name in ending)
    return textwrap.fill(f"{text[0].upper()}{text[1:]}.", 107)


@cache
def _layers() -> str:
    """In the style of KernelBench's files, which have no annotations."""
    text = (paths.TASKS / "generated" / "layers.py").read_text(encoding="utf-8")
    return _ANNOTATION.sub("", text.replace("float = ", "float="))


@cache
def _code(linear: str, activation: str) -> ParsedCode:
    return ParsedCode(_layers().replace("= Linear(", f"= {linear}(").replace("F.silu(", f"F.{activation}("))


def _definitions(kinds: frozenset[str], linear: str, activation: str) -> str:
    return _code(linear, activation).excerpt({*kinds, "torch", "nn"})


@cache
def _sizes_of(*kinds: str) -> list[str]:
    """The names of the sizes that these layers are made with."""
    heads = [re.search(rf"class {kind}\(.*?def \w+\((.*?)\)", _layers(), re.DOTALL) for kind in kinds]
    taken = {name for head in heads if head for name in re.findall(r"\w+", head[1])}
    return [name for name in Sizes._fields if name in taken]
