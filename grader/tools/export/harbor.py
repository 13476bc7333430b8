"""The files of a Harbor task. The agent and the verifier each get an image, with a copy of this grader."""

import json
import os
import pprint
import re
import shutil
import tempfile
from dataclasses import dataclass, fields
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w

from grader.core.solution import FOLDER_ENTRY, Solution
from grader.core.verdict import UsageError
from grader.judge.job import best_shipped
from grader.options import Options, one_of
from grader.task import Task
from grader.task.baselines import solution_of
from grader.task.neighbours import top_names
from grader.tools import own_code
from grader.tools.models.prompts import card_name, prompt_for
from grader.tools.templates import rendered

IMAGES = {"cuda": "nvidia/cuda:13.0.2-devel-ubuntu24.04", "cpu": "ubuntu:24.04"}
SOLUTION_FOLDER = "/app/solution"
AGENT_SECONDS = 7200.0
_IMAGE_NAME = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)


@dataclass(frozen=True)
class Export:
    task: Task
    device: str
    oracle: Solution  # what solution/solve.sh hands in
    image: str
    allow_unconfined: bool
    gpu: str
    prompt: str

    def files(self) -> dict[str, bytes]:
        if not _IMAGE_NAME.fullmatch(self.image):
            raise UsageError(f"--image takes a container image's name, not {self.image!r}")
        if taken := top_names(self.task.spec.neighbours) & {"megaspec", "reference", "task", "solution"}:
            raise UsageError(
                f"the model imports a neighbour called {min(taken)}, as an export's own file is; rename it"
            )
        both = {f"megaspec/{name}": path.read_bytes() for name, path in own_code.code_files().items()} | {
            "requirements.txt": "".join(f"{_pinned(line)}\n" for line in own_code.requirements()).encode(),
            "reference.py": self.task.spec.model_src.encode(),
            "task.py": self._render("task.py"),
            **{path: source.encode() for path, source in self.task.spec.neighbours.items()},
        }
        return {
            "task.toml": tomli_w.dumps(self._config()).encode(),
            "instruction.md": self._render("instruction.md"),
            "environment/Dockerfile": self._render("Dockerfile", agent=True),
            "tests/Dockerfile": self._render("Dockerfile", agent=False),
            "tests/test.sh": self._render("test.sh"),
            "solution/solve.sh": self._render("solve.sh"),
            **{f"solution/files/{path}": content for path, content in _as_folder(self.oracle).items()},
            **{
                f"{side}/{path}": content
                for side in ("environment", "tests")
                for path, content in both.items()
            },
        }

    def _config(self) -> dict[str, Any]:
        spec = self.task.spec
        # Besides torch itself, the judge and the worker hold several copies of the weights.
        memory_mb = 8192 + int(8 * self.task.cost.get("weight_bytes", 0)) // 2**20
        machine: dict[str, Any] = {
            "build_timeout_sec": 3600.0,
            "cpus": 4,
            "memory_mb": memory_mb,
            "storage_mb": 32768,
        }
        if self.device == "cuda":
            machine |= {"gpus": 1, "gpu_types": [card_name(self.gpu)]}
        name = re.sub(r"\.{2,}", ".", spec.name)  # Harbor refuses two dots in a row
        return {
            "schema_version": "1.4",
            "artifacts": [SOLUTION_FOLDER],
            "task": {"name": f"megaspec/{name}", "description": spec.title, "keywords": list(spec.keywords)},
            "metadata": {
                "reward_metric": spec.reward_metric,
                "device": self.device,
                "sha256": self.task.sha256,
            },
            "agent": {"timeout_sec": AGENT_SECONDS},
            "environment": machine,
            "verifier": {
                "timeout_sec": 6 * Options.build_timeout,
                "environment_mode": "separate",
                "environment": machine | {"network_mode": "no-network"},
            },
        }

    def _render(self, name: str, **more: Any) -> bytes:
        spec = self.task.spec
        values = {
            field.name: getattr(spec, field.name)
            for field in fields(spec)
            if field.name not in ("model_src", "neighbours")
        }
        if self.task.counted:  # so that it is counted there too, with its FLOPs
            del values["bytes_per_step"]
        return rendered(
            f"export/templates/{name}",
            export=self,
            folder=SOLUTION_FOLDER,
            neighbours=sorted({path.partition("/")[0] for path in spec.neighbours}),
            fields={name: _literal(value) for name, value in values.items()},
            **more,
        ).encode()


def plan_export(options: Options, solution: str | None, image: str | None, allow_unconfined: bool) -> Export:
    device, task = one_of(options.device, list(IMAGES), "an export's device"), options.load_task()
    oracle = best_shipped(options.task, device) if solution is None else solution_of(task, solution)
    if device not in oracle.devices:
        raise UsageError(f"{oracle.name} doesn't run on {device}; name another with --solution")
    return Export(
        task, device, oracle, image or IMAGES[device], allow_unconfined, options.gpu, prompt_for(options)
    )


def write(export: Export, out: Path) -> None:
    """Write all the files into `out`, or none if one fails."""
    if os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists and is not an empty folder; it is left as it is")
    files, out = export.files(), out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    # Staged inside `out`, which may be the current folder, or the only one that can be written to.
    with tempfile.TemporaryDirectory(dir=out) as staging:
        for name, content in files.items():
            path = Path(staging, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            if path.suffix == ".sh":
                path.chmod(0o755)
        for path in list(Path(staging).iterdir()):
            shutil.move(path, out)


def _literal(value: Any) -> str:
    """Through JSON, so that one of NumPy's numbers becomes a plain one."""
    return pprint.pformat(json.loads(json.dumps(value)), sort_dicts=False)


def _pinned(requirement: str) -> str:
    """At the version here, which the prompt names, so that each build of an image is the same.

    One that isn't installed here, as Linux's own are not on a Mac, stays as it is.
    """
    name = re.split(r"[^\w.-]", requirement)[0]
    found = next(iter(metadata.distributions(name=name)), None)
    return f"{name}=={found.version.partition('+')[0]}" if found else requirement


def _as_folder(solution: Solution) -> dict[str, bytes]:
    files = dict(solution.files)
    entry = files.pop(solution.entry)
    if FOLDER_ENTRY in files:
        raise UsageError(f"{solution.name} imports a sibling called {FOLDER_ENTRY}; export a folder instead")
    return files | {FOLDER_ENTRY: entry}
