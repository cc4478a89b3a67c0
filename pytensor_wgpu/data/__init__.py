"""Data sets from built-in names, files, uploads and arrays. All of it stays on the host, in NumPy."""

import importlib

from .arrays import from_arrays
from .builtin.catalog import catalog
from .dataset import IGNORE, Dataset, Examples, Split, TokenStream, Windows
from .images.image_files import decode_images
from .images.preparing import prepare_images
from .loading import inspect, load
from .options import Options, import_modules
from .preprocessor import Preprocessor
from .sources import Upload
from .tokenizers import BPETokenizer, CharTokenizer, Tokenizer, WordPieceTokenizer

# fmt: off
__all__ = [
    "load", "inspect", "from_arrays", "catalog", "Options", "Upload", "decode_images", "prepare_images",
    "Dataset", "Split", "Examples", "Windows", "TokenStream", "IGNORE", "Preprocessor",
    "Tokenizer", "CharTokenizer", "BPETokenizer", "WordPieceTokenizer",
]
# fmt: on

import_modules(__name__, __path__)
importlib.import_module("..tasks", __name__)  # which register themselves in `options.TASKS`
