"""What the manual shows, run as written. tests/e2e/test_docs.py has the commands that need a cluster."""

import re
import subprocess
import sys

import pytest
import yaml

from tests.docs.manual import (
    OFFLINE,
    PAGES,
    RUN_ELSEWHERE,
    blocks,
    commands,
    lay_out_project,
    readme_run,
    run_commands,
    trains,
)
from tests.function.runs import HEADER, write_files
from tests.support import ROOT
from torchgang import api


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out_project(tmp_path, readme_run()))
    return tmp_path


@pytest.mark.parametrize("lines", [each for each in OFFLINE if not trains(each)], ids=lambda lines: lines[0][:40])
def test_each_command_works(project, lines):
    run_commands(project, lines)


def test_the_exceptions_are_all_still_in_the_manual():
    assert all(any(line.startswith(start) for block in commands() for line in block) for start in RUN_ELSEWHERE)


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: " ".join(text.split())[:40])
def test_each_run_and_kustomization_passes_the_checks(project, text):
    value = yaml.safe_load(text)
    if "repos" in value:
        ours = {hook["id"] for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())}
        assert {hook["id"] for hook in value["repos"][0]["hooks"]} <= ours
        return
    if value.keys() & {"resources", "patches"}:
        # tests/install has remote bases. Here they, and a checkout beside the directory, are this one.
        text = re.sub(r"https://\S+\.git//(.*?)\?ref=\w+", r"../\1", text).replace("../torchgang/", "../")
        base = "" if "resources" in value else "resources: [../overlays/gke]\ntransformers: [../finalize]\n"
        run = HEADER.replace("}", ", annotations: {config.kubernetes.io/function: 'exec: {path: torchgang-fn}'}}")
        write_files(project / "mine", {"kustomization.yaml": base + text, "run.yaml": run, "tokens.env": "A=b"})
        objects = api.render("mine")
    else:
        objects = api.render(yaml.safe_load(HEADER) | (value if "spec" in value else {"spec": value}))
    assert [str(finding) for finding in api.check(objects) if finding.severity == "error"] == []


def test_the_python_api_example_prints_both_runs(project):
    (script,) = (text for text in blocks("python") if "import api" in text)
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.count("\nkind: Job\n") == 2


def test_every_link_between_the_docs_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = [
        (page.parent / target if target else page, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 40
    assert [link for link in links if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))] == []
