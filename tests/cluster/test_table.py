"""The table of `status`, and the packages that `rm --unused-packages` chooses."""

from types import SimpleNamespace

import pytest

from torchgang.cluster.actions.in_use import unused_packages
from torchgang.commands.shared.table import print_table
from torchgang.errors import InputError


def test_what_does_not_fit_goes_below_its_row_and_nothing_is_lost(capsys):
    columns = ["RUN", "STATE", *(f"FIGURE-{number}" for number in range(20)), "METRICS"]
    full = {name: f"value{number}" for number, name in enumerate(columns)} | {"METRICS": "a=1 " * 50 + "\x1b[2J[red]"}
    print_table(columns, [list(full.values()), ["r" * 63, "Queued", *"-" * 21]], width=120, least=2)
    header, *lines = (printed := capsys.readouterr().out).splitlines()
    assert max(map(len, [header, *lines])) <= 120 and "\x1b" not in printed and "[red]" in printed
    assert all(
        full[name] in lines[0] if name in header.split() else f"{name.lower()}: {full[name]}" in printed
        for name in columns[:-1]
    )
    assert lines[-1].split()[:3] == ["r" * 63, "Queued", "-"]


def test_packages_stay_while_a_revision_that_may_need_them_does():
    def unused(*names, is_over=True):
        revisions = [SimpleNamespace(name=each, variable=bool, has_succeeded=False, is_over=is_over) for each in names]
        return unused_packages(revisions, {".packages/a": ["x", "y"], ".packages/old": [], "run/.packages/b": ["y"]})

    with pytest.raises(InputError, match="queued has not yet said"):
        unused("queued", is_over=False)
    assert unused() == [".packages/a", ".packages/old", "run/.packages/b"]
    assert unused("x") == [".packages/old", "run/.packages/b"]
    assert unused("y", "one that has left no mark") == []
