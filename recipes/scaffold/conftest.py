"""The tests run as root. This keeps them from lending root's rights to anything that the agent made."""

import os
import pathlib
import pwd
import subprocess
import sys
import tempfile

import pytest

AGENT = pwd.getpwnam("agent")
SEALED = ("/private/", "/tests/", "/logs/verifier/", "/root/", "/proc/")
TRUSTED = ("/usr/", "/lib/", "/etc/python", "/private/", "/tests/")
start_process = subprocess.Popen.__init__


def start_as_agent(self, args, *rest, **options):
    program = args if isinstance(args, (str, bytes, os.PathLike)) else args[0]
    if options.get("shell") or not os.path.normpath(os.fsdecode(program)).startswith("/private/"):
        env = {**(options.get("env") or os.environ), "HOME": AGENT.pw_dir}
        options.update(user=AGENT.pw_uid, group=AGENT.pw_gid, extra_groups=[], env=env)
    start_process(self, args, *rest, **options)


def refuse_untrusted(path):
    if not os.path.abspath(path).startswith(TRUSTED):
        raise PermissionError(f"{path} is the agent's code: run it with subprocess instead of loading it")


def guard(event, args):
    if event in ("os.system", "os.exec", "os.spawn", "os.posix_spawn", "pty.spawn", "pickle.find_class"):
        raise PermissionError(f"{event} could run the agent's code as root: use subprocess")
    if event == "open" and not isinstance(args[0], int):
        path = os.path.abspath(os.fsdecode(args[0]))
        if os.path.realpath(path).startswith(SEALED) and not f"{path}/".startswith(SEALED):
            raise PermissionError(f"{path} is a link to a file that the agent may not use")
        if path.endswith(".pyc") and os.path.exists(path):
            refuse_untrusted(path)
    elif event == "exec" and not getattr(args[0], "co_filename", "<").startswith("<"):
        if os.path.exists(args[0].co_filename):
            refuse_untrusted(args[0].co_filename)
    elif event == "import" and args[1]:
        refuse_untrusted(args[1])
    elif event == "ctypes.dlopen" and "/" in str(args[0]):
        refuse_untrusted(str(args[0]))


subprocess.Popen.__init__ = start_as_agent
sys.addaudithook(guard)


@pytest.fixture
def tmp_path():
    """A folder that the agent's programs can use too."""
    path = tempfile.mkdtemp()
    os.chown(path, AGENT.pw_uid, AGENT.pw_gid)
    return pathlib.Path(path)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """A test that is skipped has proved nothing."""
    report = (yield).get_result()
    if report.skipped:
        report.outcome, report.longrepr = "failed", "A test may not be skipped or expected to fail."
        vars(report).pop("wasxfail", None)
