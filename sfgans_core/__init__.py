"""Generated future features for action segmentation."""

# Each name is imported on first use, so that listing adapters never imports torch.
__lazy_modules__ = [
    "sfgans_core.data.check",
    "sfgans_core.data.features",
    "sfgans_core.data.layout",
    "sfgans_core.data.text",
    "sfgans_core.encoding.export",
    "sfgans_core.encoding.extractor",
    "sfgans_core.encoding.generator",
    "sfgans_core.evaluation.convention",
    "sfgans_core.experiments.comparison",
    "sfgans_core.experiments.prediction_decoding",
    "sfgans_core.experiments.scoring",
    "sfgans_core.plugins.adapter",
    "sfgans_core.plugins.call",
    "sfgans_core.plugins.config",
    "sfgans_core.plugins.workspace",
    "sfgans_core.serving.loader",
    "sfgans_core.supervisor.event_loop",
    "sfgans_core.training.fit",
    "sfgans_core.training.inspection",
    "sfgans_core.utils.files",
]

from .data.check import check_data as check_data
from .data.features import Video as Video
from .data.layout import Layout as Layout
from .data.layout import Split as Split
from .data.layout import read_labels as read_labels
from .data.text import read_lines as read_lines
from .encoding.export import encode_files as encode_files
from .encoding.extractor import StreamingExtractor as StreamingExtractor
from .encoding.generator import Generator as Generator
from .encoding.generator import load_generator as load_generator
from .errors import SfgansError as SfgansError
from .evaluation.convention import Convention as Convention
from .experiments.comparison import compare as compare
from .experiments.prediction_decoding import decode_predictions as decode_predictions
from .experiments.scoring import score_folder as score_folder
from .plugins.adapter import Adapter as Adapter
from .plugins.adapter import Repair as Repair
from .plugins.call import Action as Action
from .plugins.call import Call as Call
from .plugins.config import Config as Config
from .plugins.workspace import Workspace as Workspace
from .serving.loader import FeatureLoader as FeatureLoader
from .serving.loader import intercept as intercept
from .supervisor.event_loop import run as run
from .training.fit import fit as fit
from .training.inspection import inspect_generator as inspect_generator
from .utils.files import write_lines as write_lines

__all__ = [name for name in dir() if not name.startswith("_")]
