import csv
import gzip
import json
import random
import re
import subprocess
import unicodedata

import pytest
import sacrebleu
from fairseq_runs import PLUGIN, SHARED_DATA, TEST_PAIRS, ccl, ccl_refusal, needs_shared, run
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.evaluation.scores.metrics import parse_pair
from ccl_fairseq.evaluation.scores.text import read_hypotheses

WMT = SHARED_DATA / "wmt22"
REFERENCE = ["It's a well-known café, I think.", 'She said "no" to the one-on-one talk.', "Two dogs run in the park."]
SYSTEM = ["It's a well-known cafe, I think.", 'She said "no" to a one-on-one talk.', "Two dogs ran in the Park."]
TOKENISED = [
    "It &apos;s a well @-@ known cafe , I think .",
    "She said &quot; no &quot; to a one-on-one talk .",
    "Two dogs ran in the Park .",
]
BLEU = sacrebleu.corpus_bleu(SYSTEM, [REFERENCE]).score


def write_lines(path, lines, save=str.encode):
    path.write_bytes(save("".join(f"{line}\n" for line in lines)))
    return path


def as_fairseq_generate_output(lines, order=None):
    blocks = [[f"S-{i}\tQuelle", f"H-{i}\t-0.5\tpie@@ ces", f"D-{i}\t-0.5\t{line}"] for i, line in enumerate(lines)]
    body = [row for index in order or reversed(range(len(lines))) for row in blocks[index]]
    return ["2026-01-01 00:00:00 | INFO | fairseq_cli.generate | loading model(s)", *body, "Generate test with beam=5"]


@pytest.fixture
def score(capsys):
    """A function that runs `ccl score --json` and returns what it prints, parsed."""

    def records(*args):
        capsys.readouterr()
        ccl("score", *args, "--json")
        return json.loads(capsys.readouterr().out)

    return records


@pytest.fixture
def arguments(tmp_path):
    """A function that writes translations and references, and returns the arguments that score them."""

    def of(system, reference=REFERENCE, pair="de-en"):
        return [write_lines(tmp_path / "hyp", system), "--ref", write_lines(tmp_path / "ref", reference), "-l", pair]

    return of


@needs_shared("wmt22")
def test_bleu_equals_wmt22s_published_figures(score):
    rows = list(csv.DictReader((WMT / "published_bleu.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) == 4
    for row in rows:
        stem, lang = f"{WMT}/generaltest2022.{row['pair']}", row["pair"][-2:]
        (record,) = score(f"{stem}.hyp.{row['system']}.{lang}", "--ref", f"{stem}.ref.A.{lang}", "-l", row["pair"])
        assert record["bleu"] == pytest.approx(float(row["published_bleu-A"]), abs=1e-9)
        assert f"tok:{'zh' if lang == 'zh' else '13a'}|" in record["bleu_signature"] and record["notes"] == []


def test_both_metrics_are_sacrebleus(score, arguments):
    (record,) = score(*arguments(SYSTEM))
    assert (record["bleu"], record["chrf"]) == (BLEU, sacrebleu.corpus_chrf(SYSTEM, [REFERENCE]).score)
    assert record["notes"] == []
    (lower,) = score(*arguments(SYSTEM), "--lowercase")
    assert lower["bleu"] == sacrebleu.corpus_bleu(SYSTEM, [REFERENCE], lowercase=True).score > BLEU
    assert lower["bleu_label"] == "BLEU (lower-cased)" and "case:lc" in lower["bleu_signature"]


def test_bleu_counts_several_references(score, arguments, tmp_path):
    (record,) = score(*arguments(SYSTEM), "--ref", write_lines(tmp_path / "second", SYSTEM))
    assert record["bleu"] == pytest.approx(100) and record["bleu_signature"].startswith("nrefs:2")


@pytest.mark.parametrize(
    ("pair", "tokenizer"), [("en-zh", "zh"), ("EN-zh_CN", "zh"), ("eng-zho", "zh"), ("en-th", "char")]
)
def test_the_language_chooses_the_tokeniser(score, arguments, pair, tokenizer):
    (record,) = score(*arguments(["今天天气很好。"], ["今天天气真好。"], pair))
    assert f"tok:{tokenizer}|" in record["bleu_signature"] and record["bleu"] > 0


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("bom", lambda text: text.encode("utf-8-sig")),
        ("crlf", lambda text: text.replace("\n", "\r\n").encode()),
        ("no last newline", lambda text: text[:-1].encode()),
        ("decomposed", lambda text: unicodedata.normalize("NFD", text).encode()),
        ("zipped.gz", lambda text: gzip.compress(text.encode())),
        ("other line ends", lambda text: text.replace(" in ", "\u2028in\x85").replace(" to ", "\rto\f").encode()),
    ],
)
def test_encodings_and_line_ends_do_not_change_the_score(score, tmp_path, name, save):
    files = [
        write_lines(tmp_path / f"{kind} {name}", lines, save)
        for kind, lines in (("a", SYSTEM), ("b", as_fairseq_generate_output(SYSTEM)))
    ]
    records = score(*files, "--ref", write_lines(tmp_path / name, REFERENCE, save), "-l", "de-en")
    assert [record["bleu"] for record in records] == [BLEU, BLEU]


@pytest.mark.parametrize(
    ("lines", "note"),
    [
        (TOKENISED, "is tokenised"),
        ([line.replace("talk", "ta@@ lk") for line in SYSTEM], "BPE pieces"),
        ([line.replace("talk", "ta@@ lk") for line in TOKENISED], "BPE pieces"),
        ([" ".join("▁" + line.replace(" ", "▁")) for line in SYSTEM], "SentencePiece pieces"),
        (
            as_fairseq_generate_output([line.replace("one-on", "one ##AT##-##AT## on") for line in TOKENISED]),
            "split compounds",
        ),
    ],
)
def test_segmented_or_tokenised_text_is_converted_and_named(score, arguments, lines, note):
    (record,) = score(*arguments(lines), "--compound-split")
    assert record["bleu"] == BLEU and note in " ".join(record["notes"])
    assert record["bleu_compound_split"] == score(*arguments(SYSTEM), "--compound-split")[0]["bleu_compound_split"]


LONG = [" ".join(["Word"] * (1 + number % 17)) for number in range(200)]


@pytest.mark.parametrize(
    ("system", "reference", "note"),
    [
        ([SYSTEM[0], "", SYSTEM[2]], REFERENCE, "no translation in line 2"),
        (as_fairseq_generate_output([SYSTEM[0], "", ""]), REFERENCE, "no translation in 2 lines (2, 3)"),
        (SYSTEM, [*REFERENCE[:2], ""], "no reference in line 3"),
        ([line.lower() for line in SYSTEM], REFERENCE, "--lowercase"),
        (["A <unk> here.", *SYSTEM[1:]], REFERENCE, "<unk> in line 1"),
        (["One▁mark", *SYSTEM[1:]], REFERENCE, "subword marks"),
        ([f"7\t{line}" for line in SYSTEM], REFERENCE, "holds a tab"),
        (SYSTEM, TOKENISED, "not the original"),
        (random.Random(0).sample(LONG, 200), LONG, "are they in order?"),
    ],
)
def test_what_cannot_be_converted_is_named(arguments, capsys, system, reference, note):
    ccl("score", *arguments(system, reference))
    assert note in capsys.readouterr().err


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ([SYSTEM[:2]], "has 2 lines and"),
        ([[*SYSTEM, "", "More."]], "has 5 lines and"),
        ([["\r".join(SYSTEM)], ["\r".join(REFERENCE)]], "carriage returns"),
        ([[json.dumps({"output": line}) for line in SYSTEM]], "holds JSON"),
        ([[json.dumps(SYSTEM)], [json.dumps(REFERENCE)]], "holds JSON"),
        ([SYSTEM, [f'<seg id="1">{line}</seg>' for line in REFERENCE]], "holds XML"),
        ([[]], "has 0 lines"),
        ([SYSTEM, []], "holds no text"),
        ([as_fairseq_generate_output(SYSTEM, [2, 0])], "lacks 1 of the reference's 3 sentences (ids 1)"),
        ([as_fairseq_generate_output(SYSTEM, [0, 1])], "(ids 2)"),
        ([as_fairseq_generate_output([*SYSTEM, "More."])], "ids up to 3"),
        ([as_fairseq_generate_output(SYSTEM) * 2], "twice"),
        ([as_fairseq_generate_output([])], "holds no translation"),
        ([[f"-0.25\t{line}" for line in SYSTEM]], "starts with a model's score"),
        ([["天气很好"], ["天气真好"], "zh-en"], "script without spaces"),
        ([SYSTEM, REFERENCE, "en"], "such as en-de"),
    ],
)
def test_files_that_cannot_be_scored_are_refused(arguments, case, cause):
    assert cause in ccl_refusal("score", *arguments(*case))


@pytest.mark.parametrize(
    ("system", "reference"),
    [
        ([*SYSTEM, "", " "], REFERENCE),
        (SYSTEM, [*REFERENCE, ""]),
        (as_fairseq_generate_output(SYSTEM), [*REFERENCE, "", ""]),
    ],
)
def test_blank_lines_after_the_end_of_one_file_are_no_sentences(score, arguments, system, reference):
    (record,) = score(*arguments(system, reference))
    assert (record["bleu"], record["sentences"], record["notes"]) == (BLEU, 3, [])


def test_flags_that_have_no_effect_are_named(arguments, capsys):
    ccl("score", *arguments(SYSTEM), "-l", "fr-en")
    assert "-l is given more than once; fr-en is used, and de-en is" in capsys.readouterr().err


def test_of_an_n_best_list_the_first_counts(score, arguments):
    lines = [row for i, line in enumerate(SYSTEM) for row in (f"H-{i}\t-0.1\t{line}", f"H-{i}\t-0.9\tWorse.")]
    assert score(*arguments(lines))[0]["bleu"] == BLEU


@given(st.lists(st.text("aD-0 \t\u2028.", max_size=9), min_size=1, max_size=12), st.randoms())
def test_hypotheses_in_any_order_are_sorted_by_id(tmp_path_factory, lines, rng):
    path = write_lines(
        tmp_path_factory.getbasetemp() / "shuffled",
        as_fairseq_generate_output(lines, rng.sample(range(len(lines)), len(lines))),
    )
    assert read_hypotheses(path, len(lines)) == lines


def test_real_output_of_fairseq_generate_is_scored(score, data, corpus, default_run, tmp_path):
    flags = ["--path", default_run[0] / "checkpoint_best.pt", "--max-len-b", 9, "--nbest", 2, "--cpu"]
    flags += ["--num-workers", 0, "--prefix-size", 1]  # so weak a model may start a line in the middle of a word
    for name, more in (("pieces", []), ("joined", ["--post-process", "sentencepiece"])):
        (tmp_path / name).write_text(run("generate", data, "--user-dir", PLUGIN, *flags, *more).ok().log)
    pieces, joined = score(tmp_path / "pieces", tmp_path / "joined", "--ref", corpus / "test.xx", "-l", "en-xx")
    assert pieces["chrf"] == joined["chrf"] > 0 and joined["sentences"] == TEST_PAIRS


@needs_shared("iwslt14")
def test_compound_split_bleu_is_that_of_the_published_pipeline(score, tmp_path):
    reference = (
        gzip.decompress((SHARED_DATA / "iwslt14" / "tok" / "test.en.gz").read_bytes()).decode().split("\n")[:300]
    )
    rng = random.Random(0)
    system = [" ".join(word for word in line.split() if rng.random() < 0.8) for line in reference]
    files = [write_lines(tmp_path / name, lines) for name, lines in (("hyp", system), ("ref", reference))]
    (record,) = score(files[0], "--ref", files[1], "-l", "de-en", "--compound-split")
    assert "compound-split" in record["bleu_compound_split_label"]

    subprocess.run(["perl", "-pli", "-e", r"s/(\S)-(\S)/$1 ##AT##-##AT## $2/g", *files], check=True)
    printed = run("score", "--sys", files[0], "--ref", files[1]).ok().log
    assert f"{record['bleu_compound_split']:.2f}" == re.search(r"BLEU4 = ([\d.]+)", printed)[1]


@pytest.mark.parametrize("pair", ["zh-en", "ZH-EN", "zh-CN-en", "zh-Hans-en-US", "zho_Hans-eng_Latn"])
def test_a_region_or_a_script_is_not_taken_for_a_language(pair):
    assert parse_pair(pair) == ("zh", "en")
