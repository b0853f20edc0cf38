import json

import pytest
from released_runs import FILES

pytest.importorskip("transformers")

from declared_flags import declared_flags


def test_every_released_flag_keeps_its_default_and_takes_what_it_took():
    today, released = declared_flags(), json.loads((FILES / "flags.json").read_text())
    assert released.keys() - today.keys() == set()
    for name, flag in ((name, flag) for name, flag in released.items() if flag):
        assert (name, today[name]["default"], today[name]["takes"]) == (name, flag["default"], flag["takes"])
        assert today[name]["required"] <= flag["required"], name
        assert today[name]["choices"] is None or set(today[name]["choices"]) >= set(flag["choices"]), name
    commands = {name.rpartition(" ")[0] for name in released}
    new = {name: flag for name, flag in today.items() if name not in released and name.rpartition(" ")[0] in commands}
    assert [name for name, flag in new.items() if flag.get("required")] == []
