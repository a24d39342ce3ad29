"""`tflconv ci`."""

import json
import os
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

from tflconv.cli.common import Status, reporting
from tflconv.cli.convert import convert_command
from tflconv.cli.parameters import (
    JsonFlag,
    argument,
    option,
)
from tflconv.cli.shortcut import parameters_of
from tflconv.support.diagnostics import bad_option, suggestion


def ci_command(
    project: Annotated[
        Path | None,
        argument("[FILE]", "Default: tflconv.toml, or pyproject.toml."),
    ] = None,
    only: Annotated[list[str] | None, option("--only", "NAME", "Run only this model.")] = None,
    jobs: Annotated[
        int | None, option("--jobs", "N", "Models at a time. Default: one for each core.")
    ] = None,
    junit: Annotated[Path | None, option("--junit", "FILE.xml", "Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, option("--markdown", "FILE.md", "Write a summary.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Convert a project's models, and hold them to their budgets."""
    with reporting(project or "ci", as_json):
        from tflconv.cli.project import reports as ci_reports
        from tflconv.cli.project.file import find_project, load_project
        from tflconv.cli.project.jobs import run_jobs
        from tflconv.cli.project.usage import inputs_of, outputs_of
        from tflconv.export.outputs import check_distinct, check_outputs, named_output

        if jobs is not None and jobs < 1:
            raise bad_option(f"--jobs is {jobs}", "give 1 or more")
        path = find_project(project)
        models = {job.name: job for job in load_project(path, convert_options())}
        results = named_output(junit, "--junit") + named_output(markdown, "--markdown")
        # Models convert at the same time, so none may write what another reads or writes.
        check_distinct(
            [*results, *(y for job in models.values() for y in outputs_of(job, path.parent))],
            [path, *(x for job in models.values() for x in inputs_of(job, path.parent))],
        )
        for result_file in results:
            with suppress(OSError):  # the check says why
                Path(result_file.path).parent.mkdir(parents=True, exist_ok=True)
        check_outputs(results, ())
        for name in only or ():
            if name not in models:
                raise bad_option(f"--only: no model is called '{name}'", suggestion(name, models))
        chosen = [job for name, job in models.items() if not only or name in only]
        outcomes = []
        with closing(run_jobs(chosen, path.parent, jobs or _cores())) as running:
            for outcome in running:
                outcomes.append(outcome)
                if not as_json:
                    print(ci_reports.as_text(outcome), flush=True)
        if junit:
            ci_reports.save(junit, "--junit", ci_reports.as_junit(outcomes))
        if markdown:
            ci_reports.save(markdown, "--markdown", ci_reports.as_markdown(outcomes))
        statuses = {outcome.status for outcome in outcomes}
        result = {"passed": statuses == {"passed"}, "models": [x._asdict() for x in outcomes]}
        print(json.dumps(result) if as_json else ci_reports.tally(outcomes))
    if statuses != {"passed"}:
        sys.exit(Status.REFUSED if "error" in statuses else Status.CHECK_FAILED)


def convert_options() -> dict[str, Any]:
    """Read off the command, so that a project can give whatever a command line can."""
    found = parameters_of(convert_command)
    del found["--json"]
    return {word[2:]: each.kind for word, each in found.items() if word.startswith("--")}


def _cores() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1
