"""Open MPI over ssh, as any user. The first pod runs mpirun and the others sshd.

Each pod makes its own key and passes on only the public half, so no secret is in a manifest or on a volume.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchgang_gang.exits import Exit
from torchgang_gang.protocol import Assignment, Endpoint

from .runner import CommandRunner

_KEY_TYPE = "ssh-ed25519"


class MpiRunner(CommandRunner):
    _private_key, _public_key = b"", ""

    def prepare(self) -> Endpoint:
        # No sshd is started on a developer's machine: there the first pod runs every rank.
        if not self._public_key and not self.settings.is_on_one_machine:
            self._private_key, self._public_key = _make_key()
        return super().prepare()._replace(key=self._public_key)

    def adapt(self, command: list[str], env: dict[str, str], assignment: Assignment, directory: Path) -> list[str]:
        peers, is_local = assignment.peers, self.settings.is_on_one_machine
        # For a script that goes on to start torch.distributed: rank 0 is on the first pod that has slots.
        env["MASTER_ADDR"] = next(peer.address for peer in peers if peer.processes)
        (directory / "key").touch(0o600)
        (directory / "key").write_bytes(self._private_key)
        if assignment.node_rank > 0:
            return ["sleep", "2147483647"] if is_local else _sshd(env, peers[0], peers[assignment.node_rank], directory)
        if is_local:
            hosts = {"localhost": assignment.world_size}
        else:
            hosts = {"localhost": peers[0].processes, **{peer.address: peer.processes for peer in peers[1:]}}
        _configure_mpirun(env, hosts, peers, directory)
        return command


def _make_key() -> tuple[bytes, str]:
    with tempfile.TemporaryDirectory() as scratch:
        made = subprocess.run(
            [_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", f"{scratch}/key"],
            capture_output=True,
            text=True,
        )
        if made.returncode:
            raise Exit(f"ssh-keygen has failed: {made.stderr.strip()}")
        return Path(scratch, "key").read_bytes(), Path(scratch, "key.pub").read_text().split()[1]


def _configure_mpirun(env: dict[str, str], hosts: dict[str, int], peers: Sequence[Endpoint], scratch: Path) -> None:
    (scratch / "hostfile").write_text("".join(f"{host} slots={slots}\n" for host, slots in hosts.items() if slots))
    ssh = f"-F {_ssh_config(peers[1:], scratch)}"
    # In the words of Open MPI 4, then of 5.
    wanted = {
        "OMPI_MCA_orte_default_hostfile": str(scratch / "hostfile"),
        "OMPI_MCA_plm_rsh_args": ssh,
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
        "OMPI_MCA_rmaps_base_mapping_policy": "slot",
        # A pod sees all of its node's cores, and may use only a share of them.
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "PRTE_MCA_prte_default_hostfile": str(scratch / "hostfile"),
        "PRTE_MCA_plm_ssh_args": ssh,
        "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": "slot",
        "PRTE_MCA_hwloc_default_binding_policy": "none",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    for name, value in wanted.items():
        env.setdefault(name, value)


def _ssh_config(workers: Sequence[Endpoint], scratch: Path) -> Path:
    known = "".join(f"[{peer.address}]:{peer.peer_port} {_KEY_TYPE} {peer.key}\n" for peer in workers)
    (scratch / "known_hosts").write_text(known)
    config = scratch / "ssh_config"
    config.write_text(
        f"IdentityFile {scratch / 'key'}\nUserKnownHostsFile {scratch / 'known_hosts'}\n"
        # A worker's sshd starts at the same moment as mpirun.
        "StrictHostKeyChecking yes\nUpdateHostKeys no\nBatchMode yes\nConnectionAttempts 30\n"
        + "".join(f"Host {peer.address}\n  Port {peer.peer_port}\n" for peer in workers)
    )
    return config


def _sshd(env: dict[str, str], launcher: Endpoint, own: Endpoint, scratch: Path) -> list[str]:
    # sshd gives a session almost no environment, and the ranks need this pod's.
    exports = [
        f"export {name}={shlex.quote(text)}" for name, text in env.items() if re.fullmatch(r"[^\W\d]\w*", name, re.A)
    ]
    script = [*exports, f"cd {shlex.quote(str(Path.cwd()))}", 'exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"']
    (scratch / "session").write_bytes(os.fsencode("\n".join(script)))
    (scratch / "authorized_keys").write_text(f"restrict {_KEY_TYPE} {launcher.key}\n")
    options = {
        "Port": own.peer_port,
        "HostKey": scratch / "key",
        "AuthorizedKeysFile": scratch / "authorized_keys",
        "AuthenticationMethods": "publickey",
        "ForceCommand": f"/bin/sh {scratch / 'session'}",
        # It would object to the world-writable /tmp above the files.
        "StrictModes": "no",
        "PidFile": "none",
        "LogLevel": "ERROR",
    }
    return [_program("sshd"), "-D", "-e", "-f", os.devnull, *(f"-o{name}={value}" for name, value in options.items())]


def _program(name: str) -> str:
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if found is None:
        raise Exit(f"the image has no {name}. MPI needs OpenSSH's client and server in every image.")
    return found
