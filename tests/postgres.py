"""A real PostgreSQL server on loopback, in a folder of its own. `python tests/postgres.py` installs one."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

OWN = Path(__file__).parents[1] / ".postgres"


def programs():
    """The folder that has the server's programs, or None."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    places = [*on_path, *Path("/usr/lib/postgresql").glob("*/bin/initdb"), OWN / "bin" / "initdb"]
    return next((one.parent for one in places if one.with_name("postgres").exists()), None)


def install():
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if shutil.which("apt-get") and (os.geteuid() == 0 or not conda):
        sudo = ["sudo"] * bool(os.geteuid()) + ["env", "DEBIAN_FRONTEND=noninteractive"]
        for words in (["update"], ["install", "-y", "--no-install-recommends", "postgresql"]):
            subprocess.run([*sudo, "apt-get", "-qq", *words], check=True)
    elif conda:
        channel = "--override-channels", "-c", "conda-forge"
        subprocess.run([conda, "create", "-y", "-p", OWN, *channel, "postgresql"], check=True)
    elif shutil.which("brew"):
        subprocess.run(["brew", "install", "postgresql"], check=True)
    if not programs():
        sys.exit("make test-full needs PostgreSQL. Install it, so that initdb is on the PATH.")


class Postgres:
    def __enter__(self):
        assert programs(), "PostgreSQL is not installed. Run: python tests/postgres.py"
        self.folder, self.user = Path(tempfile.mkdtemp()), None if os.geteuid() else "nobody"
        if self.user:  # It refuses to run as root.
            shutil.chown(self.folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (self.folder / "password").write_text("s3cret")
        self._run(
            "initdb", "-U", "gar", "-E", "UTF8", "--auth=scram-sha-256", "--pwfile=password", "--no-sync"
        )
        self.databases = 0
        self.start()
        return self

    def __exit__(self, *error):
        self.signal(signal.SIGCONT)
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self):
        """As in a crash."""
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def signal(self, number):
        """To the server and each of its processes. SIGSTOP makes it hang, with its connections open."""
        if (file := self.folder / "data" / "postmaster.pid").exists():
            pid = file.read_text().split()[0]
            os.kill(int(pid), number)
            subprocess.run(["pkill", f"-{int(number)}", "-P", pid], check=False)

    def url(self, database="postgres"):
        return f"postgresql://gar:s3cret@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        self.databases += 1
        query(self.url(), f"CREATE DATABASE books{self.databases}")
        return self.url(f"books{self.databases}")

    def _run(self, program, *words):
        command = [programs() / program, "-D", "data", *words]
        done = subprocess.run(command, cwd=self.folder, user=self.user, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr


def query(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


if __name__ == "__main__" and not programs():
    install()
