"""Loading a fairseq checkpoint and a split of its data, for `ccl difficulty`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY, CRITERION_REGISTRY
from fairseq.tasks import TASK_REGISTRY, setup_task
from omegaconf import open_dict
from torch import Tensor

from ..compat.checkpoints import STATE_KEY, build_model, read_checkpoint
from ..compat.guards import describe_split, task_folder
from ..core.loss import SentenceLosses
from ..core.settings import CCLSettings, check_choice
from ..criterions import ConsistencyCriterion
from ..data.images.image_lists import image_list, read_image_names
from ..data.prepared_folder import rows_in_corpus
from ..data.provenance import difference, record_in
from ..data.word_table import without_glosses
from ..errors import CCLError, note
from ..evaluation.difficulty_table import ScorableSplit
from ..evaluation.options import SplitOptions
from ..evaluation.scores.text import SentenceFile
from ..tasks.datasets import ImageDataset, SeededSpeechDataset
from ..tasks.hook import CurriculumHook
from ..tasks.probe import score_batches


def load_split(checkpoint: Path, options: SplitOptions) -> ScorableSplit:
    """Load a checkpoint's model with two views, and one split of its prepared folder."""
    if options.user_dir is not None:
        if not Path(options.user_dir).exists():
            raise CCLError(f"--user-dir {options.user_dir} does not exist; give the plugin's folder.")
        utils.import_user_module(Namespace(user_dir=options.user_dir))
    state = read_checkpoint(checkpoint)
    cfg, saved = state["cfg"], state.get("task_state", {}).pop(STATE_KEY, {}).get("curriculum")
    _give_two_views(cfg, options.criterion)
    as_trained, record = deepcopy(cfg.task), record_in(state, checkpoint)
    if options.image_features is not None:
        if "image_features" not in cfg.task:
            raise CCLError(f"{checkpoint} was trained without images, and would ignore --image-features; drop it.")
        cfg.task.image_features = options.image_features
    if not (folder := options.data or task_folder(cfg.task)).is_dir():
        raise CCLError(f"The data is not at {folder}; give the prepared folder as --data.")
    model, task = build_model(checkpoint, state, folder)
    # Loading has checked a checkpoint that has a record. For the others, the run's own folder is all there is.
    if not record and not task_folder(as_trained).is_dir():
        note(f"The run's data is no longer at {task_folder(as_trained)}, so only its dictionary's size is checked.")
    elif not record and options.data is not None and _vocabularies(setup_task(as_trained)) != _vocabularies(task):
        raise CCLError(f"{folder} has another dictionary than {checkpoint}; give the run's own as --data.")
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    criterion = task.build_criterion(cfg.criterion)

    subsets = {"train": cfg.dataset.train_subset, "valid": cfg.dataset.valid_subset.split(",")[0]}
    split = subsets.get(options.split, options.split)
    task.load_dataset(split, combine=split == subsets["train"])
    dataset = task.dataset(split)
    if getattr(dataset, "tgt", dataset) is None:
        raise CCLError(f"The split {split} in {folder} has no target side, and a CL loss is taken on the target.")
    max_tokens = cfg.dataset.max_tokens_valid
    batches = task.get_batch_iterator(
        dataset=dataset,
        max_tokens=max_tokens and max(max_tokens, *map(dataset.num_tokens, range(len(dataset)))),
        max_sentences=cfg.dataset.batch_size_valid,
        max_positions=utils.resolve_max_positions(task.max_positions(), model.max_positions()),
        ignore_invalid_inputs=True,
    )

    def score(draw: int) -> Iterator[tuple[Tensor, SentenceLosses]]:
        return score_batches(model, criterion, batches, cfg.common.seed + draw)

    lines, rows = rows_in_corpus(folder, split.removesuffix("_st"), len(dataset))
    trained_on = split == subsets["train"] and saved is not None and len(saved["weights"]) == len(dataset)
    if trained_on and difference(record, {"data": describe_split(task, split, "training", combined=True)}, "data"):
        trained_on = False
        note(f"{folder} is not the run's training set, so the table has no columns from the run.")
    columns = {**_fixed_measures(task, dataset), **_texts(task, dataset, folder, split)}
    return ScorableSplit([row + 1 for row in rows], lines, columns, score, saved if trained_on else None)


def _vocabularies(task: Any) -> list[list[str]]:
    return [each.symbols for each in (task.source_dictionary, task.target_dictionary) if each is not None]


def _give_two_views(cfg: Any, criterion: str | None) -> None:
    """Change the configuration to a task with our hook and a two-view criterion; R-Drop for a baseline."""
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
    known -= {"ccl_schedule", "ccl_t_max", "ccl_difficulty"}  # scoring needs no plugin of the curriculum's
    known -= {"ccl_views", "ccl_drop_implausible"}
    if criterion != own_criterion:
        known -= {"ccl_view", "ccl_strength"}
    with open_dict(cfg):
        cfg.task.update({key: task for key in ("_name", "task") if key in cfg.task})
        cfg.criterion = {key: value for key, value in cfg.criterion.items() if key in known} | {"_name": criterion}


def _fixed_measures(task: Any, dataset: Any) -> dict[str, Sequence[Any]]:
    """Return the columns of length, frames and objects (the paper's Table 5), as far as the data has them."""
    measures = {}
    for name in ("length", "frames", "objects"):
        with suppress(CCLError):
            measures[name] = task.fixed_difficulty(CCLSettings(ccl_difficulty=name), dataset).tolist()
    return measures


def _texts(task: Any, dataset: Any, folder: Path, split: str) -> dict[str, Sequence[Any]]:
    """Return the columns that name and quote each sentence."""
    if isinstance(dataset, SeededSpeechDataset):
        kept = {"name": "ids", "source": "src_texts", "target": "tgt_texts"}
        return {key: [text for part in dataset.parts for text in getattr(part, name)] for key, name in kept.items()}
    texts: dict[str, Sequence[Any]] = {}
    if isinstance(dataset, ImageDataset) and image_list(folder, split).exists():
        names = list(read_image_names(image_list(folder, split), len(dataset)))
        texts["name"] = [names[owner] for owner in dataset.order]
    for side, dictionary in (("source", task.source_dictionary), ("target", task.target_dictionary)):
        if dictionary is not None:
            subwords = [dictionary.string(dataset[index][side]) for index in range(len(dataset))]
            texts[side] = list(map(without_glosses, SentenceFile(side, "", subwords).lines))
    return texts
