import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"

pytestmark = pytest.mark.external


@pytest.fixture
def demo():
    """Runs a demo to its end, and checks that it leaves no process and no file."""
    with tempfile.TemporaryDirectory() as folder:  # a short path, for Redis's socket

        def run(script, interrupt_at=None):
            env = {**os.environ, "TMPDIR": folder}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            output, children = "", set()
            with subprocess.Popen([sys.executable, script], env=env, **pipes) as process:
                try:
                    for line in process.stdout:
                        output += line
                        children.update(psutil.Process(process.pid).children(recursive=True))
                        if interrupt_at and interrupt_at in line:
                            process.send_signal(signal.SIGINT)
                    process.wait(60)
                finally:
                    process.kill()
            assert len(children) >= 6, output
            assert psutil.wait_procs(children, timeout=30)[1] == []
            assert os.listdir(folder) == []
            return process.returncode, output

        yield run


def test_it_shows_the_work(demo):
    status, output = demo(EXAMPLES / "demo.py")
    assert status == 0, output
    assert len(re.findall(r"worker-[ab] +\w+ +Handler '", output)) == 13
    assert re.search(r"shop +Ready +3 x nginx:1.27 +port 80 +shop.example.dev", output)


def test_ctrl_c(demo):
    status, output = demo(EXAMPLES / "demo.py", interrupt_at="Creating")
    assert status == 130, output
    assert "Traceback" not in output


def test_a_wrong_outcome_fails_it(demo, tmp_path):
    shutil.copytree(EXAMPLES / "website", tmp_path / "website")
    operator = tmp_path / "website/operator.py"
    operator.write_text(operator.read_text().replace('spec["replicas"]', "7"))
    script = (EXAMPLES / "demo.py").read_text().replace("    names = [", "    globals()['PATIENCE'] = 2\n    names = [")
    (tmp_path / "demo.py").write_text(script)
    status, output = demo(tmp_path / "demo.py")
    assert status == 1, output
    assert "The demo failed: expected" in output
