"""Run a recipe's jobs as GitHub would: its own shell steps, in real clones, with artifacts as folders."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.support.grading import ROOT
from tests.support.repositories import commit, git


def recipe(name):
    return yaml.safe_load((ROOT / "docs" / "recipes" / name).read_text())


def run_job(workflow, job, origin, ref="main", **variables):
    """Return the first step that failed, or None; and the job's summary. Artifacts are kept beside `origin`."""
    home = Path(tempfile.mkdtemp(prefix=f"{job} ", dir=origin.parent))
    work, temp, summary = home / "work", home / "temp", home / "summary"
    work.mkdir(), temp.mkdir(), summary.touch()
    given = workflow.get("env", {}) | variables | {"RUNNER_TEMP": temp, "GITHUB_STEP_SUMMARY": summary}
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | {key: str(value) for key, value in given.items()}
    for step in workflow["jobs"][job]["steps"]:
        if "uses" in step:
            _use(step["uses"].partition("@")[0], step.get("with", {}), origin, ref, work, temp)
        elif step.get("name") != "Install megaspec":
            command = ["bash", "-eo", "pipefail", "-c", step["run"]]
            done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
            if done.returncode:
                return f"{step.get('name', step['run'])}\n{done.stdout}{done.stderr}", summary.read_text()
    return None, summary.read_text()


def _use(action, given, origin, ref, work, temp):
    path = work / given.get("path", "").replace("${{ runner.temp }}", str(temp))
    artifact = origin.parent / "artifacts" / given.get("name", "pages")
    match action.removeprefix("actions/"):
        case "checkout":
            depth, branch = given.get("fetch-depth", 1), given.get("ref", ref)
            git(work, "clone", f"--depth={depth}", f"--branch={branch}", origin.as_uri(), path)
        case "upload-artifact" | "upload-pages-artifact":
            shutil.rmtree(artifact, ignore_errors=True)
            shutil.copytree(path, artifact, ignore=shutil.ignore_patterns(".*"))
        case "download-artifact":
            shutil.copytree(artifact, path)
        case other:
            assert other == "setup-python"


def pull_request(clone, files):
    """Push the merge that GitHub would check, as the branch `merge`."""
    git(clone, "switch", "--force-create", "change", "origin/main")
    commit(clone, files)
    git(clone, "switch", "--force-create", "merge", "origin/main")
    git(clone, "merge", "--no-ff", "--message=merge", "change")
    git(clone, "push", "--force", "origin", "merge")


def new_repository(folder, files):
    """A bare repository with these files on main, and a clone of it."""
    origin, clone = folder / "origin.git", folder / "my clone"
    git(folder, "init", "--bare", "--initial-branch=main", origin)
    commit(clone, files)
    git(clone, "remote", "add", "origin", origin)
    git(clone, "push", "origin", "main")
    return origin, clone
