import subprocess
import sys
import textwrap

import pytest

import muster


@pytest.fixture
def worker():
    with muster.Worker(timeout="30s") as opened:
        yield opened


@pytest.fixture
def group(worker):
    return worker.group("ours")


@pytest.fixture
def peer():
    """Another worker, and its group."""
    with muster.Worker(timeout="30s") as opened:
        yield opened, opened.group("theirs")


@pytest.fixture
def python():
    """Starts a script, which is killed if it is still there after the test."""
    started = []

    def start(script, *arguments, **options):
        command = [sys.executable, "-uc", textwrap.dedent(script), *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
