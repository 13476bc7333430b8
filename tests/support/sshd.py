"""A real sshd on 127.0.0.1, with its own port, keys and config, behind a relay by which a test cuts the connection."""

import getpass
import os
import select
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.grading import ROOT
from tests.support.timing import eventually

SSHD = shutil.which("sshd", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
SSH = shutil.which("ssh")
NAME = "test-host"
_PASSED_ON = ("MEGASPEC_LOCKS", "OMP_WAIT_POLICY", "OPENBLAS_NUM_THREADS")


class Relay:
    """While `frozen` it passes nothing on and closes nothing, as when a cable is pulled."""

    def __init__(self, target_port):
        self.listener, self.frozen, self._pairs = socket.create_server(("127.0.0.1", 0)), False, []
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[target_port], daemon=True).start()

    def cut(self):
        self.frozen = False
        for end in (end for pair in self._pairs for end in pair):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self, target_port):
        with suppress(OSError):
            while True:
                pair = self.listener.accept()[0], socket.create_connection(("127.0.0.1", target_port))
                self._pairs.append(pair)
                threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, one, other):
        with one, other, suppress(OSError):
            while data := (source := select.select([one, other], [], [])[0][0]).recv(1 << 16):
                if not self.frozen:
                    (other if source is one else one).sendall(data)
            eventually(lambda: not self.frozen)


class Host:
    """Its folders have a space and a quote in their names, and its shell prints a banner with no line end."""

    def __init__(self, folder):
        self.folder, self.home, self.temp = folder, folder / "the host's home", folder / "the host's temp"
        self.commands = folder / "commands"  # all that its shell was given
        self.bin = folder / "bin"  # holds the client's `ssh`, which is the real one with the test's config
        self.temp.mkdir()
        self.home.mkdir()
        variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        variables |= {"HOME": self.home, "TMPDIR": self.temp, "PATH": "/usr/bin:/bin", "OMP_NUM_THREADS": 1}
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        script(
            folder / "login",
            f'export {exports}; cd; printf "Welcome {{"; echo "$SSH_ORIGINAL_COMMAND" >> {self.commands}\n'
            'eval "$SSH_ORIGINAL_COMMAND"',
        )
        script(self.bin / "ssh", f'exec {SSH} -F {folder}/ssh_config "$@"')

    def install(self, first=""):
        """This checkout, where a shell's PATH doesn't lead. `first` is Python that it runs as it starts."""
        code = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{first}\nfrom grader.cli import main; main()"
        script(self.home / ".local/bin/megaspec", f'exec {shlex.join([sys.executable, "-c", code])} "$@"')

    def uninstall(self):
        for place in (".local/bin/megaspec", ".megaspec"):
            (self.home / place).unlink(missing_ok=True)

    def leftovers(self):
        """Its processes, its temporary files, and any copy of a solution."""
        time.sleep(0.1)  # tests poll this, and it is dear
        found = [*self.temp.iterdir(), *self.home.glob(".cache/megaspec/solutions/*/source")]
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("PYTHONUSERBASE", "").startswith(str(self.home)) or (
                    process.environ().get("HOME") == str(self.home)
                ):
                    found.append(process)
        return found


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@contextmanager
def running_host(folder):
    if os.geteuid() == 0:  # root's sshd needs this empty folder, which its service would make
        Path("/run/sshd").mkdir(exist_ok=True)
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    host = Host(folder)
    host.relay = Relay(port)
    (folder / "known_hosts").write_text(f"{NAME} {(folder / 'host_key.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\n"
        f"ForceCommand {folder}/login\nAuthenticationMethods publickey\nPidFile none\nStrictModes no\nPermitUserRC no\n"
        f"SetEnv HOME={folder}\n"  # so that the login shell reads none of the user's files
    )
    (folder / "ssh_config").write_text(
        f"Host *\nHostName 127.0.0.1\nPort {host.relay.port}\nUser {getpass.getuser()}\nHostKeyAlias {NAME}\n"
        f"IdentityFile {folder}/user_key\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\nRequestTTY force\n"
    )
    log = folder / "log"
    with subprocess.Popen([SSHD, "-D", "-E", log, "-f", folder / "sshd_config"]) as server:
        try:
            assert eventually(lambda: log.exists() and "Server listening" in log.read_text()), log.read_text()
            yield host
        finally:
            host.relay.cut()
            host.relay.listener.shutdown(socket.SHUT_RDWR)
            host.relay.listener.close()
            server.terminate()
