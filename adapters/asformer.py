"""ASFormer: github.com/ChinaYi/ASFormer."""

from sfgans_core import Adapter, Convention, Repair

from .common.repairs import NUMPY_ALIASES

SAVE_CONDITION = r"if (\(epoch \+ 1\) % 10 == 0) and"
SPLIT_COUNT = "len(__import__('glob').glob('./data/' + args.dataset + '/splits/test.split*.bundle'))"

ADAPTER = Adapter(
    name="asformer",
    markers={"model.py": r"class MyTransformer\b", "batch_gen.py": "class BatchGenerator"},
    options={"action": "train", "dataset": "50salads", "split": "1", "model_dir": "models", "result_dir": "results"},
    all_splits="0",
    outputs=("{model_dir}", "{result_dir}"),
    predictions="{result_dir}/{dataset}/split_{split}",
    convention=Convention(last_segment_ends_early=True),
    repairs=(
        Repair("torch removed the scheduler's verbose=", "model.py", r"(ReduceLROnPlateau\(.*), *verbose=\w+", r"\1"),
        Repair("seaborn is imported but not used", "eval.py", r"^import seaborn as sns$(?![\s\S]*^[^#\n]*\bsns\.)", ""),
        Repair("it may not save the last epoch", "model.py", SAVE_CONDITION, r"if (\1 or epoch + 1 == num_epochs) and"),
        Repair("--split 0 supports only three data sets", "eval.py", r"cnt_split_dict\[args\.dataset\]", SPLIT_COUNT),
        NUMPY_ALIASES,
    ),
)
