"""DTGRM: github.com/redwang/DTGRM."""

from sfgans_core import Adapter, Convention, Repair

from .common.repairs import NUMPY_ALIASES

PARSE_CALL = r"(?s)\A(?!.*^sample_rate\b)(.*?^args = parser\.parse_args\(\))"

ADAPTER = Adapter(
    name="dtgrm",
    markers={"main.py": "--df_size", "layers.py": r"class \w*GCN", "batch_gen.py": "class BatchGenerator"},
    predictions="results/{dataset}/split_{split}/"
    "stages_{num_stages}_layers_{num_layers}_fmaps_{num_f_maps}_dfsize_{df_size}",
    convention=Convention(last_segment_ends_early=True),
    repairs=(
        Repair("sample_rate is unset for new data sets, so it is 1", "main.py", PARSE_CALL, r"\1; sample_rate = 1"),
        NUMPY_ALIASES,
    ),
)
