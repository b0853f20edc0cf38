"""Loading a transformers model and a file of records, for `ccl difficulty`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from ..core.loss import SentenceLosses
from ..core.settings import check_choice, from_mapping
from ..core.views import VIEWS
from ..errors import CCLError
from ..evaluation.difficulty_table import ScorableSplit
from ..evaluation.options import SplitOptions
from ..llm.families.examples import read_pairs
from ..llm.families.published import family_for, load_family, unless_prompted
from ..llm.models import check_token_ids, choose_max_length, load_for_inference, max_token_id
from ..llm.records.record_files import Example
from ..llm.trainer.batches import IDS, Batch, NumberedDataset, NumberingCollator, prompt_mask
from ..llm.trainer.ccl_trainer import read_curriculum_state
from ..llm.trainer.checkpoint_folders import last_checkpoint
from ..llm.trainer.trainer_settings import TrainerSettings
from ..llm.trainer.two_view_loss import TwoViewLoss
from ..llm.tuning.forms import PromptForm, TranslatorForm
from ..llm.tuning_record import description_file, read_description, warn_of_other_tasks

_GPU_BATCH = 8  # on a CPU, padding costs more than batching saves


def load_records(name: str, options: SplitOptions) -> ScorableSplit:
    """Load a model with its run's views, and the part of a file of records that the split names."""
    if options.data is None:
        raise CCLError(f"To score with the language model {name}, give the file of records as --data.")
    path = description_file(name)
    description: dict[str, Any] = read_description(path) if path else {"run": {}}
    run = description["run"] | {"ccl_plugin": None}  # a model's files must name no code
    settings, seed = from_mapping(TrainerSettings, run), run.get("seed", 42)
    if options.criterion is not None:
        check_choice("criterion", options.criterion, [f"ccl_{view}" for view in VIEWS.classes])
        if settings.ccl_view != (view := options.criterion.removeprefix("ccl_")):
            settings.ccl_view, settings.ccl_strength = view, None
    chosen_view = settings.make_view()
    if chosen_view.acts_on in ("frames", "ciphertexts"):
        raise CCLError(f"The view {settings.ccl_view} acts on {chosen_view.acts_on}, which records do not have.")
    family = unless_prompted(load_family(name))
    if family and family.reads_speech:
        raise CCLError(f"{name} reads speech, and ccl difficulty scores only a transformers model's text.")
    records = read_pairs(family, options.data, options.language_pair, for_training=True)
    family = family_for(records, family)
    examples = _examples_of_split(records, options.split, set(description.get("held_out_records", ())))

    model, tokenizer = load_for_inference(name, options.dtype)
    warn_of_other_tasks(name, examples)
    model.config.use_cache, causal = False, not model.config.is_encoder_decoder
    form = TranslatorForm(family) if family else PromptForm(model.config, tokenizer, "auto")
    max_length = choose_max_length(options.max_length, model.config, name)
    dataset = form.dataset(options.data, examples, max_length, options.split)
    check_token_ids(max_token_id(dataset), model.config, name)
    key = {"train": "set of training data", "valid": "set of validation data"}.get(options.split)
    if key in run and run[key] != dataset.digest():
        raise CCLError(
            f"{options.data} does not give the run's {key}; pass the run's own file, -l and --max-length, "
            "or score the whole of this file with another --split, such as test."
        )

    collate = NumberingCollator(form.collate)
    numbered, size = NumberedDataset(dataset), _GPU_BATCH if model.device.type == "cuda" else 1

    def batches() -> Iterator[Batch]:
        for start in range(0, len(dataset), size):
            batch = collate([numbered[index] for index in range(start, min(start + size, len(dataset)))])
            yield {key: value.to(model.device) for key, value in batch.items()}

    loss = TwoViewLoss(model, tokenizer, settings, seed)
    loss.fuse_if_possible(next(batches()), compiled=False)

    def score(draw: int) -> Iterator[tuple[Tensor, SentenceLosses]]:
        return ((batch[IDS], loss.probe(batch, draw)) for batch in batches())

    lengths = [length for batch in batches() for length in prompt_mask(batch, causal).sum(1).tolist()]
    trained_on = options.split == "train" and key in run
    columns: dict[str, Sequence[Any]] = {"length": lengths, "source": [example.source for example in examples]}
    columns["target"] = [example.response or "" for example in examples]
    state = read_curriculum_state(last_checkpoint(Path(name)) or Path(name)) if trained_on else None
    return ScorableSplit(dataset.records, records[-1].record, columns, score, state and state["curriculum"])


def _examples_of_split(examples: Sequence[Example], split: str, held_out: set[int]) -> Sequence[Example]:
    """Return the train or valid part of a file that the run divided, and otherwise the whole file."""
    if not held_out or split not in ("train", "valid"):
        return examples
    return [example for example in examples if (example.record in held_out) == (split == "valid")] or examples
