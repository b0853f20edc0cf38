"""Each family of translators against its own documented usage, and the languages' codes."""

import pytest
import soundfile
import torch
from transformers import AutoModelForSeq2SeqLM, AutoModelForSpeechSeq2Seq, AutoProcessor, AutoTokenizer, GenerationMixin
from translator_runs import PAIRS, tone

from ccl_fairseq.data.languages import split_pair
from ccl_fairseq.data.speech.clip import Clip
from ccl_fairseq.errors import CCLError
from ccl_fairseq.llm.families.encoding import PairEncoder
from ccl_fairseq.llm.families.published import load_family
from ccl_fairseq.llm.models import LogProbabilities
from ccl_fairseq.llm.options import DecodingOptions
from ccl_fairseq.llm.records.record_files import Speech, Translation
from ccl_fairseq.llm.records.tokenizing import TEXT_MASK
from ccl_fairseq.llm.translators import is_translator, load_translator
from ccl_fairseq.llm.tuning.forms import TranslatorForm

# For English to German: the tokeniser's languages, what is typed before a source, and generate's first token.
DOCUMENTED = {
    "marian": ({}, "", {}),
    "marian_multi": ({}, ">>deu<< ", {}),
    "m2m100": ({"src_lang": "en", "tgt_lang": "de"}, "", {"forced_bos_token_id": "__de__"}),
    "nllb": ({"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"}, "", {"forced_bos_token_id": "deu_Latn"}),
    "mbart": ({"src_lang": "en_XX", "tgt_lang": "de_DE"}, "", {"decoder_start_token_id": "de_DE"}),
    "mbart50": ({"src_lang": "en_XX", "tgt_lang": "de_DE"}, "", {"forced_bos_token_id": "de_DE"}),
    "t5": ({}, "translate English to German: ", {}),
}
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


def collate_training_batch(family, pairs, max_length=40):
    form = TranslatorForm(family)
    dataset = form.dataset("pairs", pairs, max_length, "Training")
    return form.collate([dataset[index] for index in range(len(pairs))])


@pytest.mark.parametrize("name", DOCUMENTED)
def test_inputs_labels_loss_and_search_equal_the_documented_usage(name, published, monkeypatch):
    (languages, prefix, first), folder = DOCUMENTED[name], published(name)
    tokenizer = AutoTokenizer.from_pretrained(folder, **languages)
    theirs = tokenizer([prefix + text for text in SOURCES], text_target=TARGETS, padding=True, return_tensors="pt")
    theirs["labels"] = theirs.labels.masked_fill(theirs.labels == tokenizer.pad_token_id, -100)
    family = load_family(str(folder))
    ours = collate_training_batch(family, [Translation(1, *family.direction("en", "de"), *pair) for pair in PAIRS], 64)
    assert {key: ours[key].tolist() for key in theirs} == {key: value.tolist() for key, value in theirs.items()}
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    assert model(**ours).loss.item() == pytest.approx(model(**theirs).loss.item())

    del theirs["labels"]
    settings = {key: tokenizer.convert_tokens_to_ids(token) for key, token in first.items()}
    model.generation_config.forced_eos_token_id = None
    length = 6 + ("forced_bos_token_id" in first)
    output = model.generate(**theirs, **settings, num_beams=2, num_return_sequences=2, max_new_tokens=length)
    ours, stock = [], GenerationMixin.generate
    monkeypatch.setattr(GenerationMixin, "generate", lambda *args, **kw: ours.append(stock(*args, **kw)) or ours[-1])
    translator = load_translator(folder, "en", "de", DecodingOptions(beam=2, max_new_tokens=6))
    assert translator.translate([*SOURCES, " "])[3:] == [""] and is_translator(folder)
    assert sorted(ours[0].tolist()) == sorted(output.tolist())  # as ids, since these models write no words


@pytest.mark.parametrize("beam", [1, 3])
def test_log_probabilities_equal_those_of_transformers(beam, published):
    tokenizer, model = (each.from_pretrained(published("marian")) for each in (AutoTokenizer, AutoModelForSeq2SeqLM))
    sums, inputs = LogProbabilities(beam), tokenizer(SOURCES, padding=True, return_tensors="pt")
    search = {"num_beams": beam, "num_return_sequences": beam, "min_new_tokens": 5, "max_new_tokens": 5}
    found = model.generate(
        **inputs, **search, logits_processor=[sums], output_scores=True, return_dict_in_generate=True
    )
    steps = model.compute_transition_scores(found.sequences, found.scores, found.get("beam_indices"), beam == 1)
    ours = [sums.mean(row // beam, tokens[1:], ()) for row, tokens in enumerate(found.sequences.tolist())]
    assert ours == pytest.approx(steps[:, :4].mean(1).tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("pair", "language", "task"),
    [("de-en", "de", "translate"), ("de-de", "de", "transcribe"), ("qu-es", "es", "transcribe")],
)
def test_whisper_equals_its_documented_usage(pair, language, task, published, tmp_path):
    folder, signal = published("whisper"), tone(440, 0.5)
    soundfile.write(tmp_path / "a.wav", signal, 16_000, "FLOAT")
    processor = AutoProcessor.from_pretrained(folder, language=language, task=task)
    features = processor(signal, sampling_rate=16_000, return_tensors="pt").input_features
    labels = processor.tokenizer(TARGETS[0], return_tensors="pt").input_ids[:, 1:]  # the model adds the start
    family, clip = load_family(str(folder)), Clip("", "a", tmp_path / "a.wav", 0.0, None, "", "", "")
    ours = collate_training_batch(family, [Speech(1, *family.direction(*split_pair(pair)), clip, TARGETS[0])])
    assert torch.equal(ours["input_features"], features) and torch.equal(ours["labels"], labels)
    assert ours["attention_mask"].tolist() == [[1] * 50 + [0] * 50]
    model = AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    assert model(**ours).loss.item() == pytest.approx(model(features, labels=labels).loss.item())
    output = model.generate(features, language=language, task=task, max_new_tokens=5)
    translator = load_translator(folder, *split_pair(pair), DecodingOptions(max_new_tokens=5))
    expected = " ".join(processor.decode(output[0], skip_special_tokens=True).split())
    assert translator.reads_speech and translator.translate_clips([tmp_path / "a.wav"]) == [expected]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_text_stays_text_and_its_frame_is_never_cut(name, published):
    family = load_family(str(published(name)))
    encoder, direction = PairEncoder(family), family.direction("en", "de")
    whole = encoder.for_training(Translation(1, *direction, *PAIRS[1]), 64).columns
    marks = whole["input_ids"][~whole[TEXT_MASK]].tolist()
    text = ">>nld<< a </s> deu_Latn de_DE __de__ <pad> " * 2
    cut = encoder.for_training(Translation(1, *direction, text, text), 25)
    ids, is_text = cut.columns["input_ids"], cut.columns[TEXT_MASK]
    assert len(ids) == len(cut.columns["labels"]) == 25 and cut.prompt_tokens_cut > 0 < cut.response_tokens_cut
    assert ids[~is_text].tolist() == marks and cut.columns["labels"][-1] == whole["labels"][-1]
    forbidden = {family.tokenizer.eos_token_id, family.tokenizer.pad_token_id, *family.language_ids.values()}
    assert not forbidden & {*ids[is_text].tolist()}


@pytest.mark.parametrize(
    ("name", "pair", "codes"),
    [
        ("nllb", "de-en", "deu_Latn eng_Latn"),
        ("nllb", "zh-ar", "zho_Hans arb_Arab"),
        ("nllb", "zh-TW-zho_Hans", "zho_Hant zho_Hans"),
        ("nllb", "SW-FA", "swh_Latn pes_Arab"),
        ("nllb", "ko-KR-no", "kor_Hang nob_Latn"),
        ("nllb", "ps-qu", "pbt_Arab quy_Latn"),
        ("nllb", "fa-AF-fa-IR", "prs_Arab pes_Arab"),
        ("nllb", "tw-ak", "twi_Latn aka_Latn"),
        ("nllb", "iw-IL-zh-HK", "heb_Hebr zho_Hant"),
        ("nllb", "ff-nn-NO", "fuv_Latn nno_Latn"),
        ("m2m100", "nb-pbt_Arab", "no ps"),
        ("m2m100", "nso-en", "ns en"),
        ("mbart50", "kor_Hang-pbt", "ko_KR ps_AF"),
        ("whisper", "nb-NO-en", "no en"),
        ("mbart50", "deu_Latn-pt_BR", "de_DE pt_XX"),
        ("m2m100", "zho_Hant-tgl", "zh tl"),
        ("marian", "eng-de_DE", "en de"),
        ("marian_multi", "en-nl", "en nld"),
        ("t5", "deu-zh_CN", "German Chinese"),
        ("whisper", "jv-eng", "jw en"),
    ],
)
def test_a_language_is_found_under_the_models_own_code(name, pair, codes, published):
    family = load_family(str(published(name)))
    assert family.direction(*split_pair(pair)) == family.direction(*codes.split()) == tuple(codes.split())


@pytest.mark.parametrize(
    ("name", "pair", "message"),
    [
        ("nllb", "es-quz", r"no target language 'quz'; the nearest are quy_Latn.*--add_language\.$"),
        ("nllb", "sr-Latn-en", "nearest are srp_Cyrl"),
        ("m2m100", "azb-en", "no source language 'azb'"),
        ("m2m100", "yue-en", "no source language 'yue'"),
        ("nllb", "deu_Cyrl-en", r"nearest are deu_Latn \(German\)"),
        ("mbart", "zh_TW-en", "nearest are zh_CN"),
        ("marian", "de-en", r"no source language 'de'; the nearest are en \(English\)\."),
        ("marian_multi", "en-fr", "nearest are (nld|deu)"),
        ("t5", "es-hch", "no target language 'hch'"),
        ("t5", "en-eng", "one language"),
        ("whisper", "qu-en", "no source language 'qu'"),
    ],
)
def test_a_language_that_the_model_lacks_is_refused(name, pair, message, published):
    with pytest.raises(CCLError, match=message):
        load_translator(published(name), *split_pair(pair))


def test_a_script_counts_before_a_region(published):
    family = load_family(str(published("nllb")))
    assert family.direction("zh-Hant-CN", "zh-Hans-HK") == ("zho_Hant", "zho_Hans")


def test_a_macrolanguage_can_be_added_beside_its_variety(published):
    family = load_family(str(published("nllb")))
    family.add_language("qu=quy")
    assert family.direction("qu", "quy") == ("qu_Latn", "quy_Latn")


def test_checkpoints_and_language_models_are_no_translators(tmp_path):
    from llm_runs import write_tiny_model

    (tmp_path / "checkpoint_best.pt").touch()
    assert not any(map(is_translator, (tmp_path, tmp_path / "checkpoint_best.pt", write_tiny_model(tmp_path / "llm"))))
