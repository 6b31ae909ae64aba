"""What `check` believes of the API server's validation, held to the real one's verdict."""

import json

import pytest

from tests.checks.job_edits import ACCEPTED, REFUSED, edited_job

pytestmark = pytest.mark.ci


def test_the_server_takes_the_jobs_that_check_takes_and_no_others(space):
    jobs = {}
    for number, edit in enumerate(REFUSED + ACCEPTED):
        job = edited_job(edit)
        job["metadata"]["name"] += f"-{number}"
        jobs[job["metadata"]["name"]] = job, edit
    words = ["kubectl", f"--namespace={space.name}", "create", "--dry-run=server", "--output=name", "--filename=-"]

    real = space.lab.run(*words, stdin="\n".join(json.dumps(job) for job, _ in jobs.values()), check=False)

    assert [jobs[line.partition("/")[2]][1] for line in real.stdout.split()] == ACCEPTED, real.stderr
