"""Finding and mending a sentence's items in a hypothesis."""

from types import SimpleNamespace

from ccl_fairseq.workflows.translate.checking import check


def test_doubled_digits_are_cut_where_the_number_also_stands_as_a_word():
    words = SimpleNamespace(target="fr", other_form={"5": "cinq"}.get, is_pretrained=False)
    backend = SimpleNamespace(words=words, knows=lambda _: True)
    sentence = SimpleNamespace(backend=backend, items={"#": SimpleNamespace(reading="5")}, is_label=False)
    reading = SimpleNamespace(text="5 dogs", shown={"#": "5"})
    draft = check(sentence, reading, SimpleNamespace(text="cinq chiens 5 et 5 ou cinq"))
    assert (draft.text, draft.forms) == ("# chiens et ou cinq", {"#": "cinq"})
