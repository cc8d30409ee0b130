"""`FeatureLoader`, `intercept` and `StreamingExtractor`."""

import copy
import gc
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from cli_runner import ROOT

import sfgans_core
from sfgans_core import SfgansError

VIDEO = "data/gtea/features/video_00.npy"
WORKER_SCRIPT = """
    import glob
    import numpy as np, torch
    import sfgans_core as sfgans

    class Videos(torch.utils.data.Dataset):
        def __init__(self, load):
            self.load, self.paths = load, sorted(glob.glob("data/gtea/features/*.npy"))
        def __len__(self):
            return len(self.paths)
        def __getitem__(self, index):
            return self.paths[index][19:-4], (self.load or np.load)(self.paths[index])

    def save_loads(name, load, methods=("fork", "spawn", "forkserver")):
        for method in methods:
            workers = torch.utils.data.DataLoader(Videos(load), None, num_workers=1, multiprocessing_context=method)
            np.savez(f"{name}-{method}", **dict(workers))

    if __name__ == "__main__":
        generator = sfgans.load_generator("../g.safetensors", "cpu", "float32")
        save_loads("loader", sfgans.FeatureLoader(generator, horizon=4))
        with sfgans.intercept(generator, "data/gtea/features", horizon=4):
            save_loads("intercept", None)
        save_loads("after", None, ["spawn"])
"""


@pytest.fixture
def generator(project):
    return sfgans_core.load_generator(project.generator, "cpu", "float32")


def test_loader_and_intercept_work_in_every_kind_of_worker(project):
    project.write("workers.py", WORKER_SCRIPT)
    subprocess.run([sys.executable, "workers.py"], check=True)
    for method in ("fork", "spawn", "forkserver"):
        project.assert_encoded(dict(np.load(f"loader-{method}.npz")), 4)
        project.assert_encoded(dict(np.load(f"intercept-{method}.npz")), 4)
    np.testing.assert_array_equal(np.load("after-spawn.npz")["video_00"], project.original("video_00"))


def test_a_loader_reads_paths_and_maps_and_survives_a_copy(project, generator):
    load = copy.deepcopy(sfgans_core.FeatureLoader(generator))
    gc.collect()
    project.assert_encoded({"video_00": load(project.root / VIDEO)})
    project.assert_encoded({"video_00": load(VIDEO, mmap_mode="r")})
    assert load(VIDEO).flags.writeable


def test_a_loader_names_an_invalid_file_and_keeps_working(project, generator):
    load = sfgans_core.FeatureLoader(generator)
    np.save("narrow.npy", np.zeros((5, 30)))
    for name in ("narrow.npy", "missing.npy"):
        with pytest.raises(SfgansError, match=name):
            load(name)
    project.assert_encoded({"video_00": load(VIDEO)})


def test_a_loader_does_not_serve_another_generators_cache_entries(project, generator):
    first = sfgans_core.FeatureLoader(generator)(VIDEO)
    other = sfgans_core.fit(project.data, split=2, steps=2, device="cpu", precision="float32")
    assert not np.allclose(sfgans_core.FeatureLoader(other)(VIDEO), first)


def test_intercept_encodes_only_its_directory_and_only_inside_the_block(project, generator):
    original_load, original = np.load, project.original("video_00")
    np.save("other.npy", original)
    with pytest.raises(KeyError), sfgans_core.intercept(generator, "data/gtea/features"):
        inside, other = np.load(VIDEO), np.load("other.npy")
        raise KeyError
    assert np.load is original_load
    project.assert_encoded({"video_00": inside})
    np.testing.assert_array_equal(other, original)


def test_intercept_warns_when_it_encoded_nothing(generator):
    with (
        pytest.warns(UserWarning, match="No features were encoded"),
        sfgans_core.intercept(generator, "data/gtea/features"),
    ):
        pass
    with pytest.raises(SfgansError, match="data/nowhere"), sfgans_core.intercept(generator, "data/nowhere"):
        pass


def test_a_streaming_extractor_equals_batch_encoding(project, generator):
    extractor = sfgans_core.StreamingExtractor(lambda frame: ("logits", frame[None]), generator, horizon=2, item=1)
    results = [extractor(frame) for frame in torch.from_numpy(project.original("video_00")).T]
    assert {logits for logits, _ in results} == {"logits"}
    project.assert_encoded({"video_00": torch.cat([features for _, features in results]).T.numpy()}, 2)


def test_the_manuals_example_gives_the_same_result_with_all_four_apis(project):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference.md").read_text(), re.DOTALL)
    namespace = {}
    exec(example.replace("S1_Tea_C1", "video_00"), namespace)
    for name in ("loaded", "intercepted", "streamed"):
        assert np.linalg.norm(namespace[name] - namespace["encoded"]) < 1e-2 * np.linalg.norm(namespace["encoded"])
    assert not np.allclose(namespace["encoded"], namespace["features"], atol=0.1)
