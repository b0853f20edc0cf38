import codecs
import csv
import io

import pytest
import soundfile
from fairseq_runs import SHARED_DATA, ccl, ccl_refusal, needs_shared
from hypothesis import given
from hypothesis import strategies as st
from speech_runs import RATE, manifest, sound, stored

from ccl_fairseq.data.speech.clip_lists import TableLayout, table_clips
from ccl_fairseq.errors import CCLError
from ccl_fairseq.files.lines import other_encoding


def write_and_read_clips(folder, content, **layout):
    (folder / "table.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(clip.audio.name, clip.translation) for clip in table_clips(folder / "table.txt", TableLayout(**layout))]


def test_the_frame_limit_does_not_count_a_waveforms_samples(filterbanks, tmp_path):
    soundfile.write(tmp_path / "a b.wav", sound(6), RATE)
    rows = "".join(f'a b.wav,{start},2,"Er sagt: ""{start}, ja"""\n' for start in (0, 2, 4))
    (tmp_path / "clips.csv").write_text(f"audio,offset,duration,tgt_text\n{rows}")
    flags = ["--waveforms", "--subword-model", filterbanks / "spm_st.model", "--workers", 1, "--out", tmp_path / "st"]
    ccl("prepare", "speech", "--train", tmp_path / "clips.csv", "--test", tmp_path / "clips.csv", *flags)
    for split in ("train", "test"):
        assert [len(samples) for samples in stored(tmp_path / "st", split)] == [2 * RATE] * 3
        assert manifest(tmp_path / "st", split)[1]["tgt_text"] == 'Er sagt: "2, ja"'
    assert (tmp_path / "st" / "spm_st.txt").read_text() == (filterbanks / "spm_st.txt").read_text()


@pytest.mark.parametrize(
    "content",
    [
        "audio,start,end,tgt_text\ntalk.wav,1.5,3.5,Ja gut.\n",
        "audio,start,duration,tgt_text\ntalk.wav,1.5,2,Ja gut.\n",
        "audio,offset,end,tgt_text\ntalk.wav,1.5,3.5,Ja gut.\n",
        "audio,Offset (s),Duration (s),Tgt Text\ntalk.wav,1.5,2,Ja gut.\n",
        "audio,start_ms,endTime [ms],tgt_text\ntalk.wav,1500,3500,Ja gut.\n",
        "audio,begin,stop,duration,tgt_text\ntalk.wav,1500 ms,3.5s,2,Ja gut.\n",
        "audio;start;end;tgt_text\ntalk.wav;00:00:01,500;0:03.5;Ja gut.\n",
        "audio;offset;duration;tgt_text\ntalk.wav;1,5;2;Ja gut.\n",
        "audio;offset;duration;tgt_text\ntalk.wav;1,500;2,0;Ja gut.\n",
        "sep=,\naudio,offset,duration,tgt_text\ntalk.wav,1.5,2,Ja gut.\n",
        "My clips,,,\n\naudio,offset,duration,tgt_text,,\ntalk.wav,1.5,2,Ja gut.\naudio,offset,duration,tgt_text\n",
        'audio, "offset", duration, tgt_text\n"talk.wav" , "1.5" , 2, "Ja gut." \n',
        'audio,offset,duration,tgt_text\ntalk.wav,1.5,2, "Ja\ngut."\n',
        "audio,offset,duration,tgt_text\rtalk.wav,1.5,2,Ja gut.\r\n",
        "audio|offset|duration|tgt_text\ntalk.wav|1.5|2|Ja\rgut.\n",
    ],
)
def test_every_way_of_writing_times_gives_the_same_segment(tmp_path, content):
    (tmp_path / "clips.csv").write_bytes(content.encode())
    clips = [clip[2:6] for clip in table_clips(tmp_path / "clips.csv", TableLayout())]
    assert clips == [(tmp_path / "talk.wav", 1.5, 2, "Ja gut.")]


def test_other_names_for_our_columns_are_read_and_the_rest_are_named(tmp_path, capsys):
    header = "Title\nUtt ID,audio,tgt_text,Transcript,speaker_id,from,,votes\n"
    (tmp_path / "clips.csv").write_text(header + "u1,clips\\a.wav,Ja,Yes,Ann,en,x,3\n")
    for _ in range(2):
        (clip,) = table_clips(tmp_path / "clips.csv", TableLayout())
    assert clip[1:] == ("u1", tmp_path / "clips" / "a.wav", 0, None, "Ja", "Yes", "Ann")
    above, nameless, unused = capsys.readouterr().err.splitlines()
    assert "header is line 2" in above and "column 7 has no name" in nameless and "'from', 'votes' are not" in unused


def test_a_table_may_have_another_encoding_and_error_values(tmp_path):
    content = "audio;tgt_text\na.wav;Grüß\nb.wav;#NV\n".encode("cp1252")
    with other_encoding("cp1252"):
        assert write_and_read_clips(tmp_path, content) == [("a.wav", "Grüß"), ("b.wav", "")]


def test_a_recording_that_is_read_whole_in_several_rows_is_named(tmp_path, capsys):
    write_and_read_clips(tmp_path, "audio,tgt_text\na.wav,Ja\na.wav,Nein\n")
    assert "each is the whole of it" in capsys.readouterr().err


@needs_shared("speech")
def test_real_opus_clips_are_read_under_the_users_own_column_names(tmp_path):
    table = SHARED_DATA / "speech" / "fleurs_en_de" / "index.tsv"
    command = ["prepare", "speech", "--train", table, "--vocab-size", 100, "--workers", 1, "--out", tmp_path / "st"]
    assert "--audio-column" in ccl_refusal(*command)
    ccl(*command, "--audio-column", "file", "--text-column", "de_text", "--transcript-column", "en_text")
    rows = manifest(tmp_path / "st", "train")
    assert len(rows) == 10 and 'für "you" immer' in rows[1]["tgt_text"] and rows[1]["src_text"].startswith("All nouns")


@given(
    st.lists(st.text("aß\"',;\t .", min_size=1).filter(str.strip), min_size=1, max_size=4),
    st.sampled_from("\t,;"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([b"", codecs.BOM_UTF8]),
)
def test_a_table_reads_back_however_a_spreadsheet_saves_it(tmp_path_factory, texts, delimiter, ending, mark):
    saved = io.StringIO()
    writer = csv.writer(saved, delimiter=delimiter, lineterminator=ending)
    writer.writerows([["Audio", "tgt_text "], *(["a.wav", text] for text in texts), ["", ""]])
    clips = write_and_read_clips(tmp_path_factory.mktemp("table"), mark + saved.getvalue().encode())
    assert clips == [("a.wav", " ".join(text.split())) for text in texts]


@pytest.mark.parametrize("texts", [['"Ja', 'nein"'], ['"Ja," sagte er', "nein"]])
def test_bare_quotation_marks_never_swallow_a_row(tmp_path, texts):
    content = "audio\ttgt_text\n" + "".join(f"a.wav\t{text}\n" for text in texts)
    assert write_and_read_clips(tmp_path, content) == [("a.wav", text) for text in texts]
    with pytest.raises(CCLError, match=r"line 2.*--literal-quotes"):
        write_and_read_clips(tmp_path, content.replace("\t", ";"))
    assert write_and_read_clips(tmp_path, content.replace("\t", ";"), literal_quotes=True) == [
        ("a.wav", text) for text in texts
    ]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("a.wav,Ja\n", "add a header"),
        ("audio,tgt_text\na.wav,Ja, gut\n", "line 2, has 3 cells"),
        ("audio,tgt_text\n,Ja\n", "line 2, names no audio"),
        ("audio,tgt_text,start_frame,end_frame\n", "has a column 'start_frame'"),
        ("audio,tgt_text,offset,Duration (min)\n", "has a column 'Duration .min.'"),
        ("audio,tgt_text,ofset,duration\n", "has a column 'ofset'"),
        ("audio,tgt_text,offset,length\n", "has a column 'length'"),
        ("audio,tgt_text,Anfang,Dauer\n", "has a column 'Anfang'"),
        ("audio,tgt_text,from,to\na.wav,Ja,0,1\na.wav,Nein,1,2\n", "has a column 'from'"),
        ("audio,tgt_text,start\na.wav,Ja,0\na.wav,Nein,1\n", "only one side"),
        ("audio,tgt_text,end\n", "only one side"),
        ("audio,tgt_text,onset,offset\na.wav,Ja,1,2\n", "line 2, gives different segments by offset and by onset"),
        ("audio,tgt_text,offset,duration,end\na.wav,Ja,1,2,4\n", "by duration and by end"),
        ("audio,tgt_text,start,end\na.wav,Ja,2,1\n", "ends before it starts"),
        ('audio,tgt_text,"note" x\n', "line 1, is not quoted"),
        ("audio,tgt_text,audio\n", "two columns called audio"),
        ("audio;tgt_text;offset\na.wav;Ja;1,500\n", "line 2, has 1,500, which may be 1.5 or 1500"),
        ("audio,tgt_text\na.wav,Grüß\n".encode("latin-1"), "line 2, is not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, content, named):
    with pytest.raises(CCLError, match=named):
        write_and_read_clips(tmp_path, content)
