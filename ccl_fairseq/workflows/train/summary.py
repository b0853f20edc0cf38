"""What a model's folder says in plain words, for the terminal and for the report's opening."""

import statistics
from collections.abc import Iterator
from typing import Any

from ...data.provenance import evenly_spaced
from ...evaluation.options import ReportOptions
from ...evaluation.report.build import build_report, next_steps
from ...evaluation.report.page import Case, Cases, ReportTable, Section, write_page
from ...evaluation.runs import read_run
from ...evaluation.scores.faithfulness import format_shares
from ...files.lines import read_lines
from ..model.folder import ModelFolder
from .splits import EARLIER, HELD_OUT, IN_TRAINING, SAMPLE

_SAMPLES = 6
_SETS = {"train": "training", "valid": "validation", "test": "test", "monolingual": "monolingual"}
_SETS[EARLIER] = "earlier validation"
_MODELS = {"scores": "", "scores_before": ", before tuning", "scores_rejected": ", tuned and rejected"}
_SMALL_CORPUS = 100_000
_CLEAR_LOSS = 1.0  # of chrF


def describe_corpus(record: dict[str, Any]) -> Iterator[str]:
    """Yield sentences on the sizes of the sets and on the lines that were left out."""
    counts, synthetic = record["counts"], record.get("back_translated")
    sizes = ", ".join(f"{counts[split]:,} for {_SETS[split]}" for split in ("train", *HELD_OUT) if split in counts)
    yield f"Pairs: {sizes}." + (f" {synthetic:,} were back-translated, and so are synthetic." if synthetic else "")
    if replayed := record.get("replayed"):
        yield f"{replayed:,} of the training pairs are the earlier model's, so that it does not forget them."
    if SAMPLE in counts:
        yield f"To save time, validation uses a sample of {counts[SAMPLE]:,} pairs."
    if held_out := record["held_out"]:
        names = " and ".join(_SETS[split] for split in held_out)
        yield f"The {names} pairs were held out, and share no {record.get('held_out_by', 'source')} with training."
    for each in record["findings"]:
        action = "Left out" if each["left_out"] else "Kept"
        yield f"{action} {each['count']:,} of the {_SETS[each['split']]} lines: {each['what']}."


def describe_scores(record: dict[str, Any]) -> Iterator[str]:
    """Yield sentences on the scores of each direction, before and after tuning. The worst news comes first."""
    yield from _losses_to_copying(record)
    if record.get("kept_start"):
        yield "Training made the model worse on validation data, so the result is the model of --from, unchanged."
    for name, by_split in record["scores"].items():
        for split in [_test_or_else_valid(by_split), *[EARLIER] * (EARLIER in by_split)]:
            scores = by_split[split]
            count, in_set = scores["sentences"], scores.get("in_set", 0)
            sentences = f"{count:,} of the {in_set:,}" if in_set > count else f"{count:,}"
            words = f"{name}: BLEU {scores['bleu']:.1f} and chrF {scores['chrf']:.1f} on {sentences} "
            words += f"{_SETS[split]} sentences."
            if rejected := _scores_under("scores_rejected", record, name, split):
                words += f" After tuning they were {rejected['bleu']:.1f} and {rejected['chrf']:.1f}."
            elif before := _scores_under("scores_before", record, name, split):
                words += f" Before tuning they were {before['bleu']:.1f} and {before['chrf']:.1f}."
            elif "chrf_of_copying" in scores:
                words += f" Copying the source would score chrF {scores['chrf_of_copying']:.1f}."
            if shuffled := scores.get("shuffled"):
                words += " With the {what} shuffled they are {bleu:.1f} and {chrf:.1f}.".format_map(shuffled)
            yield words + " There was no time for the others." * (split == "test" and in_set > count)
            if shares := format_shares(scores.get("shares", {})):
                yield " ".join(f"{label}: {share}." for label, share in shares.items())


def _losses_to_copying(record: dict[str, Any]) -> Iterator[str]:
    """Yield a warning for each direction in which the source, left as it is, scores higher than the model."""
    for name, by_split in record["scores"].items():
        scores = by_split[_test_or_else_valid(by_split)]
        losses = [
            f"{label} {scores[key]:.1f} against {scores[f'{key}_of_copying']:.1f}"
            for key, label in (("bleu", "BLEU"), ("chrf", "chrF"))
            if scores[key] < scores.get(f"{key}_of_copying", 0)
        ]
        if losses:
            yield f"Warning: for {name} the model scores under a plain copy of the source, with {' and '.join(losses)}."


def beam_warnings(folder: ModelFolder, record: dict[str, Any]) -> list[str]:
    """Return a warning if greedy search beat the beam, which can prefer a weak model's endless repeats."""
    beam = record["choices"]["beam"]
    is_tuned = record.get("pretrained") and not record.get("kept_start")
    if not is_tuned or beam == 1 or not (validations := read_run(folder.run, "").validations):
        return []
    greedy = max(reversed(validations), key=lambda row: row["valid_bleu"])["valid_chrf"]  # of the kept checkpoint
    with_beam = statistics.mean(each["valid"]["chrf"] for each in record["scores"].values() if "valid" in each)
    if greedy - with_beam < _CLEAR_LOSS:
        return []
    return [
        f"These scores are at beam {beam}, and greedy search does better: on the validation set its chrF is "
        f"{greedy:.1f} against {with_beam:.1f}. Give --beam 1 to ccl translate."
    ]


def _scores_under(key: str, record: dict[str, Any], name: str, split: str) -> dict[str, Any] | None:
    """Return the scores of a direction and a set under a key such as "scores_before", if the record has them."""
    return record.get(key, {}).get(name, {}).get(split)


def model_section(folder: ModelFolder) -> Section:
    """Return the report's opening section for a model that has been scored."""
    record = folder.read_record()
    choices = record["choices"]
    section = Section(f"The model {folder.path.resolve().name}", answers=list(describe_scores(record)))
    section.answers.append(
        "Both scores run from 0 to 100, and say how closely the translations match yours: BLEU by whole words, and "
        "chrF by letters, which is fairer to languages with long words. Expect lower scores on text of another kind. "
        "A number, name or placeholder counts as kept or lost only if both the source and your translation have it."
    )
    section.warnings += leak_warnings(folder, record) + beam_warnings(folder, record)
    if base := record.get("pretrained"):
        section.notes.append(f"It was tuned from {base['name']}, a model of the {base['family']} family.")
    section.next_steps = list(_advice(folder, record))
    rows, signatures = [], dict[str, str]()
    for name, by_split in record["scores"].items():
        for split, scores in by_split.items():
            other = "scores_rejected" if record.get("kept_start") else "scores_before"
            for key in (other, "scores"):
                if each := _scores_under(key, record, name, split):
                    figures = [f"{each['sentences']:,}", f"{each['bleu']:.1f}", f"{each['chrf']:.1f}"]
                    rows.append([name, _SETS[split] + _MODELS[key], *figures])
            signatures |= {scores["bleu_signature"]: "BLEU", scores["chrf_signature"]: "chrF"}
        section.lists.append(_samples(folder, name, _test_or_else_valid(by_split), folded=bool(section.lists)))
    header = ["Languages", "Set", "Sentences", "BLEU", "chrF"]
    section.tables.append(ReportTable("All the scores", header, rows, folded=True))
    chosen = [[name, str(value)] for name, value in choices.items() if value not in (None, "")]
    section.tables.append(ReportTable("The choices", ["Choice", "Value"], chosen, folded=True))
    section.notes += [" ".join(describe_corpus(record)), *(f"{label}: {text}" for text, label in signatures.items())]
    return section


def leak_warnings(folder: ModelFolder, record: dict[str, Any]) -> list[str]:
    """Return a warning for each of the user's sets that shares sentences with training."""
    return [
        f"{each['count']:,} of the {record['counts'][each['split']]:,} {_SETS[each['split']]} sentences are also in "
        f"training, which flatters their score. {folder.findings.name} lists them."
        for each in record["findings"]
        if each["what"] in IN_TRAINING
    ]


def write_report(folder: ModelFolder) -> None:
    sections = build_report(ReportOptions([folder.run]), None, [model_section(folder)])
    if folder.read_record()["choices"]["method"] != "ccl":  # the warnings are about the paper's curriculum
        for section in sections[1:]:
            section.warnings.clear()
    write_page(sections, folder.report)


def _test_or_else_valid(by_split: dict[str, Any]) -> str:
    return "test" if "test" in by_split else "valid"


def _samples(folder: ModelFolder, name: str, split: str, folded: bool) -> Cases:
    """Return some translations for the report, evenly spaced so that they flatter nothing."""
    files, before = folder.translated(split, name), folder.before.translated(split, name)[-1]
    rows = list(zip(*map(read_lines, files + [before] * before.exists()), strict=False))
    labels = ("Source", "Your translation", "The model's", "Before tuning")
    cases = [Case("", list(zip(labels, rows[row], strict=False))) for row in evenly_spaced(len(rows), _SAMPLES)]
    return Cases(f"Some {_SETS[split]} sentences, {name}", cases, folded)


def _advice(folder: ModelFolder, record: dict[str, Any]) -> Iterator[str]:
    """Yield the report's suggestions of what to try next."""
    for name, by_split in record["scores"].items():
        scores = by_split[split := _test_or_else_valid(by_split)]
        if (before := _scores_under("scores_before", record, name, split)) and scores["chrf"] <= before["chrf"]:
            yield f"For {name} tuning did not raise chrF. Try a lower --lr, or more pairs."
        elif scores["chrf"] <= scores.get("chrf_of_copying", -1):
            yield (
                f"For {name} the model does no better than copying the source. Train for longer, and check in "
                f"{folder.corpus.name}/ that the two sides' lines match."
            )
    # The rate falls to 0, so a curve that flattens says nothing: a longer run gains as long as nothing got worse.
    yield from next_steps(read_run(folder.run, "The run"), longer="a higher --minutes or --epochs", rate_ends=True)
    if (pairs := record["counts"]["train"]) < _SMALL_CORPUS:
        yield f"{pairs:,} pairs are few for translation, so more text is likely to help most. Add other corpora."
