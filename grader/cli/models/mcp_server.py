"""The tools of `megaspec mcp`. Their docstrings are what an agent reads.

A task is trusted code, so a client only ever picks one by name. It gets what `feedback` tells, and never a record.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from grader import api, store
from grader.cli.common.terminal import as_text
from grader.core.solution import from_source
from grader.core.verdict import UsageError
from grader.options import Options, silent
from grader.report.grade.profile import profile_report
from grader.task.files import plain_name
from grader.tools.batch.batch import BatchOptions
from grader.tools.models.feedback import for_a_model
from grader.tools.models.machine_check import checked_device
from grader.tools.models.prompts import prompt_for
from grader.tools.work import ProfileWork

INSTRUCTIONS = (
    "Write GPU megakernels. Read a task's prompt, grade your file until it passes, then profile it."
)


def server_for(tasks: dict[str, str], options: Options, results: Path | None) -> MCPServer:
    server = MCPServer("megaspec", instructions=INSTRUCTIONS, log_level="WARNING")
    tool = server.tool(structured_output=False)
    # Late, so that the server starts at once.
    device = cache(lambda: checked_device(BatchOptions(**asdict(options))))

    @contextmanager
    def options_for(task: str, shape: str | None) -> Iterator[Options]:
        if (name := plain_name(task)) not in tasks:
            raise ToolError("this server has no such task; list_tasks gives their names")
        try:
            yield replace(options, task=tasks[name], shape=shape or options.shape)
        except UsageError as error:
            raise ToolError(for_a_model(str(error))) from error

    @tool
    def list_tasks() -> str:
        """The names of the tasks, one on each line."""
        return "\n".join(tasks)

    @tool
    def prompt(task: str, shape: str | None = None) -> str:
        """What a task asks for, with its rules and a worked example. A shape is a named set of its sizes."""
        with options_for(task, shape) as chosen:
            return prompt_for(chosen)

    @tool
    def grade(task: str, source: str, shape: str | None = None) -> str:
        """Check a solution, which is the text of one Python file. Says whether it passes, and if not, why."""
        with options_for(task, shape) as chosen:
            return api.feedback(
                api.grade(source=source, results=results, **asdict(chosen) | {"device": device()})
            )

    @tool
    def profile(task: str, source: str, shape: str | None = None) -> str:
        """Grade a solution, and if its answers are right, show its launches, its machine code, its time and why."""
        with options_for(task, shape) as chosen:
            chosen = replace(chosen, device=device())
            (found,) = ProfileWork(["source"], ncu=False).do(chosen, {"source": from_source(source)}, silent)
            if results:
                store.save(found.record, results)
            if not found.record.status.is_right:
                return api.feedback(found.record)
            return for_a_model(as_text(profile_report(found)))

    return server
