"""Every later release must read what a release stored. Never regenerate tests/fixtures/stored.

Add a directory for a new format. The three videos come from `write_synthetic`, and are stored too, because the
manifest contains their hashes.
"""

import shutil

import numpy as np
import pytest
from cli_runner import PREDICT, ROOT

from sfgans_core.experiments.trial import Trial

RELEASES = sorted((ROOT / "tests/fixtures/stored").iterdir())


@pytest.mark.parametrize("stored", RELEASES, ids=lambda path: path.name)
def test_a_stored_run_is_found_and_encodes_to_the_stored_values(project, stored):
    shutil.rmtree(project.data)
    shutil.copytree(stored / "data", project.data)
    shutil.copytree(stored / "runs", "sfgans-runs")
    arrays, _ = project.read_received(project.sfgans(f"run --device cpu -- {PREDICT}"), "predict")
    np.testing.assert_allclose(arrays["video_00"], np.load(stored / "encoded.npz")["video_00"], atol=1e-4)


@pytest.mark.parametrize("stored", RELEASES, ids=lambda path: path.name)
def test_a_stored_result_of_a_comparison_opens(stored):
    result = Trial(stored, None, "default", "1", 1, [], None).read_result()
    assert (result.status, result.scores["acc"], result.strength) == ("finished", 45.0, 0.75)


def test_a_stored_fallback_run_predicts_on_the_original_features(project):
    stored = ROOT / "tests/fixtures/stored/format1"
    shutil.rmtree(project.data)
    shutil.copytree(stored / "data", project.data)
    shutil.copytree(stored / "fallback", "sfgans-runs")
    result = project.sfgans(f"run --device cpu -- {PREDICT}")
    assert project.folder(result).name == "gtea-split1-fallback-8b30887d"
    np.testing.assert_array_equal(project.read_received(result, "predict")[0]["video_00"], project.original("video_00"))
