"""A split and a fairseq checkpoint, for `ccl difficulty`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, utils
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY, CRITERION_REGISTRY
from fairseq.tasks import TASK_REGISTRY
from omegaconf import open_dict
from torch import Tensor

from ..core.loss import SentenceLosses
from ..core.settings import CCLSettings, check_choice
from ..criterions import ConsistencyCriterion
from ..data.folder import rows_in_corpus
from ..data.images.names import image_list, read_image_names
from ..errors import CCLError
from ..evaluation.average import refusing_damage
from ..evaluation.difficulty import Sentences
from ..evaluation.options import SplitOptions
from ..evaluation.text import Text
from .hook import CurriculumHook
from .host import STATE_KEY
from .image_dataset import ImageDataset
from .scoring import Scorer
from .speech_dataset import SpeechDataset


def load_sentences(checkpoint: Path, options: SplitOptions) -> Sentences:
    if options.user_dir is not None:
        utils.import_user_module(Namespace(user_dir=options.user_dir))
    given = {"data": options.data, "image_features": options.image_features}
    with refusing_damage(checkpoint):
        overrides = {name: str(value) for name, value in given.items() if value is not None}
        state = checkpoint_utils.load_checkpoint_to_cpu(str(checkpoint), overrides)
    cfg, saved = state["cfg"], state.get("task_state", {}).pop(STATE_KEY, {}).get("curriculum")
    folder = Path(utils.split_paths(cfg.task.data)[0])
    if not folder.is_dir():
        raise CCLError(f"The data is not at {folder}; give the prepared folder as --data.")
    _give_two_views(cfg, options.criterion)
    try:
        (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)], state=state)
    except RuntimeError as error:
        if "size mismatch" not in str(error):
            raise
        raise CCLError(f"{folder} has another dictionary than {checkpoint}; give the run's own as --data.") from None
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    criterion = task.build_criterion(cfg.criterion)

    subsets = {"train": cfg.dataset.train_subset, "valid": cfg.dataset.valid_subset.split(",")[0]}
    split = subsets.get(options.split, options.split)
    task.load_dataset(split, combine=split == subsets["train"])
    dataset = task.dataset(split)
    batches = _batches(task, model, dataset, cfg)

    def score(draw: int) -> Iterator[tuple[Tensor, SentenceLosses]]:
        return Scorer(model, criterion, cfg.common.seed + draw, None).score(dataset, batches)

    lines, rows = rows_in_corpus(folder, split.removesuffix("_st"), len(dataset))
    trained_on = split == subsets["train"] and saved is not None and len(saved["weights"]) == len(dataset)
    columns = {**_measures(task, dataset), **_texts(task, dataset, folder, split)}
    return Sentences([row + 1 for row in rows], lines, columns, score, saved if trained_on else None)


def _give_two_views(cfg: Any, criterion: str | None) -> None:
    """A baseline's checkpoint gets the task with our hook, and R-Drop's views."""
    own_task, own_criterion = cfg.task._name, cfg.criterion._name
    task = f"ccl_{own_task}" if f"ccl_{own_task}" in TASK_REGISTRY else own_task
    if task not in TASK_REGISTRY or own_criterion not in CRITERION_REGISTRY:
        raise CCLError(f"The run's task {task} or criterion {own_criterion} is unknown; give its plugin as --user-dir.")
    if not issubclass(TASK_REGISTRY[task], CurriculumHook):
        raise CCLError(f"The run's task, {task}, has no curriculum hook, so its sentences cannot be scored.")
    ours = [name for name, kind in CRITERION_REGISTRY.items() if issubclass(kind, ConsistencyCriterion)]
    criterion = criterion or (own_criterion if own_criterion in ours else "ccl_rdrop")
    check_choice("criterion", criterion, ours)
    known = {option.name for option in fields(CRITERION_DATACLASS_REGISTRY[criterion])}
    with open_dict(cfg):
        cfg.task.update({key: task for key in ("_name", "task") if key in cfg.task})
        cfg.criterion = {key: value for key, value in cfg.criterion.items() if key in known} | {"_name": criterion}


def _batches(task: Any, model: Any, dataset: Any, cfg: Any) -> Sequence[Any]:
    max_tokens = cfg.dataset.max_tokens_valid
    return task.get_batch_iterator(
        dataset=dataset,
        max_tokens=max_tokens and max(max_tokens, *map(dataset.num_tokens, range(len(dataset)))),
        max_sentences=cfg.dataset.batch_size_valid,
        max_positions=utils.resolve_max_positions(task.max_positions(), model.max_positions()),
        ignore_invalid_inputs=True,
    ).frozen_batches


def _measures(task: Any, dataset: Any) -> dict[str, Sequence[Any]]:
    """Those of the paper's Table 5 that this data has."""
    measures = {}
    for name in ("length", "frames", "objects"):
        with suppress(CCLError):
            measures[name] = task.fixed_difficulty(CCLSettings(ccl_difficulty=name), dataset).tolist()
    return measures


def _texts(task: Any, dataset: Any, folder: Path, split: str) -> dict[str, Sequence[Any]]:
    if isinstance(dataset, SpeechDataset):
        kept = {"name": "ids", "source": "src_texts", "target": "tgt_texts"}
        return {key: [text for part in dataset.parts for text in getattr(part, name)] for key, name in kept.items()}
    texts: dict[str, Sequence[Any]] = {}
    if isinstance(dataset, ImageDataset) and image_list(folder, split).exists():
        names = list(read_image_names(image_list(folder, split), len(dataset)))
        texts["name"] = [names[owner] for owner in dataset.order]
    for side, dictionary in (("source", task.source_dictionary), ("target", task.target_dictionary)):
        if dictionary is not None:
            subwords = [dictionary.string(dataset[index][side]) for index in range(len(dataset))]
            texts[side] = Text(side, "", subwords).lines
    return texts
