"""Repairs that keep fairseq from running code which a checkpoint or a data folder names."""

import ast
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from fairseq.data.audio import data_cfg
from fairseq.data.fasta_dataset import FastaDataset

from ..errors import CCLError, exit_on_error, quoted
from .patching import Function, around

_VALUES = (ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Load)
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.USub, ast.UAdd)
# The flags that name code, or a model that only the first building of ours reads.
_FORGOTTEN_FLAGS = ("user_dir", "ccl_plugin", "t5_model", "vl_t5_checkpoint", "speech_encoder")
_RESOLVER_CALL = re.compile(r"\$\{.*:.*\}", re.DOTALL)  # OmegaConf's, such as ${oc.env:HOME}


@exit_on_error()
def evaluate_setting(text: str) -> Any:
    """Return the value of literals and arithmetic, such as "[(512, 3)] * 4", and refuse any other expression."""
    with suppress(SyntaxError, ValueError, RecursionError, ArithmeticError, MemoryError):
        tree = ast.parse(str.strip(text), mode="eval")  # as from eval, a TypeError for what is no text
        if all(isinstance(node, _VALUES + _ARITHMETIC) for node in ast.walk(tree)):
            return eval(compile(tree, "<setting>", "eval"), {"__builtins__": {}})
    raise CCLError(
        f"The setting {quoted(text)} is not made of numbers, quoted text, lists and arithmetic alone, "
        "so it was not run. If it is not one of your flags, it comes from the checkpoint: do not trust that file."
    )


def forget_named_code(path: object, configurations: list[Any]) -> None:
    """Blank the flags that name code, at any depth of a checkpoint's configurations, and refuse resolver calls."""
    if any(isinstance(each, str) for each in configurations):  # OmegaConf would parse it, flags and all
        raise CCLError(f"{path} holds its settings as a text, which no training writes, so it was not opened.")
    pending, seen = list(configurations), set()
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, str) and _RESOLVER_CALL.search(value):
            raise CCLError(f"{path} has the setting {quoted(value)}, which calls a function, so it was not opened.")
        if isinstance(value, dict):  # call none of its methods: a file can give an OrderedDict others
            for name in value:
                value[name] = None if name in _FORGOTTEN_FLAGS else value[name]
                pending.append(value[name])
        if isinstance(value, list | tuple | set):
            pending += value
        if isinstance(attributes := getattr(value, "__dict__", None), dict):  # a dict may have these too
            pending.append(attributes)


@around(data_cfg, "get_config_from_yaml")
@exit_on_error()
def _read_plain_yaml(_original: Function, yaml_path: Path) -> Any:
    """Read a speech folder's config without the YAML tags that name Python objects."""
    try:
        return yaml.safe_load(yaml_path.read_bytes())
    except yaml.YAMLError as error:
        raise CCLError(f"{yaml_path} is not plain YAML: {' '.join(str(error).split())}") from None


@around(FastaDataset, "_build_index")
def _quote_path_for_shell(original: Function, dataset: Any, path: str) -> Any:
    return original(dataset, shlex.quote(str(path)))


# Importing fairseq has loaded all its models, tasks and criterions. Many of them pass a setting to eval.
for _name, _module in list(sys.modules.items()):
    if _name.startswith("fairseq."):
        vars(_module).setdefault("eval", evaluate_setting)
