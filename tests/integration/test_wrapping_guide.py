"""The commands in docs/wrapping.md, run in order."""

import re
import shutil
from pathlib import Path

from cli_runner import ROOT, get_summary_rows


def test_each_command_of_the_guide_works(project):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/wrapping.md").read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    for directory in ("new_videos", "my_features"):
        shutil.copytree(project.data / "features", directory)
    shutil.copy(project.generator, "gtea1.safetensors")
    project.write(
        "my_train.py", "import sys, numpy; numpy.load((sys.argv + ['data/gtea/features'])[1] + '/video_00.npy')"
    )
    project.write("my_job.sh", "python my_train.py my_features")

    assert len(lines) >= 5
    for line in lines:
        trained = min(Path("sfgans-runs").glob("gtea-split1-default-????????"), default="")
        result = project.sfgans(re.sub(r"sfgans-runs/\S+", str(trained), line.removeprefix("sfgans ")))
        kind = "encoded" if "--generator" in line else "of original features"
        assert re.match(rf"[1-9]\d* {kind}", get_summary_rows(result, "Loads")[0]), line
