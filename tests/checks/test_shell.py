import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchgang.checks.model import shell
from torchgang.checks.unknown import UNKNOWN

ENV = {"A": "one two", "POD": "set-node-12", "N": "3"}


def commands(script):
    return shell.run(["bash", "-euo", "pipefail", "-c", script], ENV, False, lambda path: None)


@pytest.mark.parametrize(
    "script",
    [
        'show $A "$A" \'$A\' x"$N"y\\ z "a $N  $N \\"b\\""',
        "show ${POD##*-} ${POD#*-} ${POD%-*} ${POD%%-*} ${NONE:-7} ${N:-7} $((N + 1)) $(( $N * 2 ))",
        "show a \\ --b \\  c d\\ e \\\n",
        'B=(--x "$N"); B+=(--y); C="$A --z"; show "${B[@]}" $C \\\n  last',
        'if [ "$N" = 2 ]; then R=a; elif [ $N -eq 3 ]; then R=b; else R=c; fi; cd / && show $R 2>&1',
    ],
)
def test_the_words_are_those_that_bash_passes(script):
    real = subprocess.run(
        ["/bin/bash", "-c", 'show() { printf "%s\\n" "$@"; }\n' + script], env=ENV, capture_output=True, text=True
    )
    assert commands(script)[-1].words[1:] == real.stdout.splitlines() != []


@pytest.mark.parametrize(
    "script",
    [
        "show $NONE",
        "show $(id -u)",
        "test -e /x || N=4; show $N",
        "for N in 1 2; do show $N; done",
        ". /x; show $N",
        "A=$A$A;" * 60 + "show $A",
    ],
)
def test_what_only_the_pod_can_know_is_unknown(script):
    assert commands(script)[-1].words[1].startswith(UNKNOWN)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(
            [
                *"$(){}[]\"'`\\=;&|<>#\n A",
                "if ",
                "then ",
                "fi",
                "else ",
                "while ",
                "do ",
                "done",
                "exec ",
                "export ",
                "bash -c ",
            ]
        )
    )
)
def test_any_script_gives_commands_with_words(pieces):
    assert all(command.words for command in commands("".join(pieces)))
