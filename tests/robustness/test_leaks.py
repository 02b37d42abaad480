import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="reads resident memory from /proc")
def test_a_million_streams_leave_nothing_behind():
    command = [sys.executable, Path(__file__).with_name("churn.py")]
    growth = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    # Each kind of stream runs 100,000 times, so the smallest leak is 100,000 blocks or 1.6 MB.
    assert growth["resident"] < 1 << 20
    assert abs(growth["blocks"]) < 1000
    assert max(map(abs, growth["references"])) < 1000
