import json
import shutil

import numpy as np
import pytest
import soundfile
import yaml
from fairseq_runs import SHARED_DATA, ccl, ccl_refusal, needs_shared
from speech_runs import CLIPS, RATE, manifest, stored

from ccl_fairseq.data.speech import filterbanks as features
from ccl_fairseq.data.speech.mustc import mustc_splits
from ccl_fairseq.errors import CCLError


def prepare_argv(root, out, *flags):
    return ["prepare", "mustc", root, "-t", "de", "--workers", 1, "--out", out, *(flags or ["--vocab-size", 40])]


@pytest.fixture
def mustc_copy(mustc, tmp_path):
    return shutil.copytree(mustc, tmp_path / "copy") / "en-de" / "data"


def edit_lines(path, change):
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


def test_each_row_holds_its_own_segment_and_text(mustc, filterbanks, waveforms):
    for split, count in CLIPS.items():
        folder = mustc / "en-de" / "data" / split
        talk, _ = soundfile.read(folder / "wav" / "ted_1.wav", dtype="int16")
        segments = yaml.safe_load((folder / "txt" / f"{split}.yaml").read_text())
        for segment, samples, frames in zip(
            segments, stored(waveforms, split), stored(filterbanks, split), strict=True
        ):
            expected = talk[segment["offset"] * RATE :][: round(segment["duration"] * RATE)]
            np.testing.assert_array_equal(samples, expected)
            banks = features.filterbanks(expected.astype("f"), RATE, features.has_torchaudio())
            np.testing.assert_allclose(frames, banks, atol=1e-3)
        for data in (filterbanks, waveforms):
            rows, text = manifest(data, split), (folder / "txt" / f"{split}.de").read_text()
            assert [row["id"] for row in rows] == [f"ted_1_{index}" for index in range(count)]
            assert [int(row["n_frames"]) for row in rows] == list(map(len, stored(data, split)))
            assert [row["tgt_text"] for row in rows] == text.splitlines()
            assert (data / f"{split}_st.ref").read_text() == text


def test_training_rows_are_filtered_and_counted_but_dev_rows_stay(mustc_copy, tmp_path, capsys):
    for split in ("train", "dev"):
        odd = [f"- {{duration: {seconds}, offset: 0, wav: ted_1.wav}}\n" for seconds in (0.01, 3, 0.5)]
        edit_lines(mustc_copy / split / "txt" / f"{split}.yaml", lambda lines, odd=odd: odd + lines[3:])
        edit_lines(mustc_copy / split / "txt" / f"{split}.de", lambda lines: [*lines[:2], "\n", *lines[3:]])
    out = tmp_path / "st"
    ccl(*prepare_argv(mustc_copy, out, "--vocab-size", 40, "--max-frames", 200))
    printed = capsys.readouterr()
    assert "train_st: kept 33 of 36" in printed.out and "dev_st: kept 5 of 5" in printed.out
    assert ("kaldi-native-fbank" in printed.err) != features.has_torchaudio()
    assert list(json.loads((out / "ccl_data.json").read_text())["splits"]["train"]["filtered"].values()) == [1, 1, 1]
    assert (out / "kept_lines.txt").read_text().split() == [str(row) for row in range(4, 37)]
    assert [len(frames) for frames in stored(out, "dev")[:3]] == [5, 298, 48]


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("txt/dev.de", lambda lines: lines[1:], "has 5 segments, but"),
        ("txt/dev.yaml", lambda lines: [lines[0].replace("ted_1", "ted_2"), *lines[1:]], "ted_2.wav: No such file"),
        ("txt/dev.yaml", lambda lines: [*lines[:4], lines[4].replace("offset: 4", "offset: 9")], "segment 5, reaches"),
        ("txt/dev.yaml", lambda lines: [lines[0].replace("offset", "at"), *lines[1:]], "must give wav, offset"),
        ("txt/dev.yaml", lambda lines: [lines[0].replace("}", ""), *lines[1:]], "dev.yaml"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(mustc_copy, tmp_path, name, change, named):
    edit_lines(mustc_copy / "dev" / name, change)
    assert named in ccl_refusal(*prepare_argv(mustc_copy, tmp_path / "st"))
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


def test_a_broken_talk_is_named_and_its_clips_counted(mustc_copy, tmp_path):
    (mustc_copy / "dev" / "wav" / "ted_1.wav").write_text("<html>Not found</html>")
    refusal = ccl_refusal(*prepare_argv(mustc_copy, tmp_path / "st"))
    assert "ted_1.wav, which is broken" in refusal and "5 clips cannot be read" in refusal


SEGMENTS = (
    "- {duration: 2, offset: 1.5, speaker_id: no, wav: a.wav}\n- {duration: 1, offset: 4, speaker_id: no, wav: a.wav}\n"
)


def write_and_read_segments(root, segments, translations="Ja\nNein\n"):
    (root / "dev" / "txt").mkdir(parents=True, exist_ok=True)
    (root / "dev" / "txt" / "dev.yaml").write_text(segments)
    (root / "dev" / "txt" / "dev.de").write_text(translations)
    return [(clip.name, *clip[3:]) for clip in mustc_splits(root, "en", "de")["dev"]()]


@pytest.mark.parametrize(
    "segments",
    [
        SEGMENTS,
        f"---\n# talks\n{SEGMENTS}...\n".replace("- {", "  - {"),
        SEGMENTS.replace("\n", "\r"),
        SEGMENTS.replace("\n", "\n---\n"),
        SEGMENTS.replace("wav: a.wav", "wav: &talk a.wav", 1).replace("wav: a.wav", "wav: *talk"),
        SEGMENTS.replace("offset", "Start").replace("speaker_id", "speaker").replace("1.5", "'1,5'"),
        SEGMENTS.replace("duration: 2", "end: 3.5").replace("duration: 1", "duration_ms: 1000"),
        yaml.safe_dump(yaml.load(SEGMENTS, yaml.BaseLoader)),
        json.dumps(yaml.load(SEGMENTS, yaml.BaseLoader)),
    ],
)
def test_every_yaml_style_gives_the_same_segments(tmp_path, segments):
    expected = [("a_0", 1.5, 2, "Ja", "", "no"), ("a_1", 4, 1, "Nein", "", "no")]
    assert (
        write_and_read_segments(tmp_path, segments)
        == write_and_read_segments(tmp_path, segments, "Ja\nNein\n\n \n")
        == expected
    )


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("1.5", "1,5", "segment 1, has a decimal comma"),
        ("offset: 4", "offset: 4, offset: 5", "line 2, has the key 'offset' twice"),
        ("offset: 4", "offset: 4, end: 9", "segment 2, gives different segments"),
        ("- {duration: 2", "talks:\n- {duration: 2", "segment 1, must give wav"),
    ],
)
def test_a_segment_with_two_readings_is_refused(tmp_path, old, new, named):
    with pytest.raises(CCLError, match=named):
        write_and_read_segments(tmp_path, SEGMENTS.replace(old, new))


def test_unused_keys_and_splits_are_named_in_notes(tmp_path, capsys):
    (tmp_path / "test" / "wav").mkdir(parents=True)
    write_and_read_segments(tmp_path, SEGMENTS.replace("wav:", "rW: 3, uW: 0, wav:"))
    printed = capsys.readouterr().err
    assert "keys 'rW', 'uW' are not used" in printed and "no transcripts" in printed and "test has no folder" in printed


@needs_shared("speech")
def test_an_existing_subword_model_keeps_its_dictionary(mustc_copy, tmp_path):
    for split in ("train", "train_more", "dev"):
        shutil.rmtree(mustc_copy / split)
    assert "--subword-model" in ccl_refusal(*prepare_argv(mustc_copy, tmp_path / "st"))
    model, dictionary = (
        SHARED_DATA / "speech" / "speechut_config" / name for name in ("spm_unigram10000.model", "dict.spm.txt")
    )
    ccl(*prepare_argv(mustc_copy, tmp_path / "st", "--subword-model", model, "--dictionary", dictionary))
    assert (tmp_path / "st" / "spm_st.model").read_bytes() == model.read_bytes()
    assert (tmp_path / "st" / "spm_st.txt").read_bytes() == dictionary.read_bytes()


def test_overwriting_never_removes_the_subword_model_that_was_given(mustc, filterbanks, tmp_path):
    out = shutil.copytree(filterbanks, tmp_path / "st")
    flags = ["--subword-model", out / "spm_st.model", "--overwrite"]
    assert "contains the input" in ccl_refusal(*prepare_argv(mustc, out, *flags))
