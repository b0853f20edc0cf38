"""Fails if a public name or argument of a released commit is gone, or has changed. It needs the git history."""

import sys
from pathlib import Path

import griffe

from ccl_fairseq.moved import MOVED

RELEASED = ("b15b512",)
REPOSITORY = Path(__file__).parents[1]
PACKAGE = "ccl_fairseq"


def breakages(released: griffe.Object | griffe.Alias, today: griffe.Object | griffe.Alias) -> list[str]:
    return [each.explain() for each in griffe.find_breaking_changes(released, today) if _is_real(each)]


def _is_real(breakage: griffe.Breakage) -> bool:
    if isinstance(breakage, griffe.ClassRemovedBaseBreakage) and isinstance(breakage.obj, griffe.Class):
        return breakage.old_value[0].canonical_name not in (base.name for base in breakage.obj.mro())  # it only moved
    if breakage.obj.name == "logger":
        return False
    # An attribute's expression is no interface. The flags' defaults are, and tests/released compares those.
    return not isinstance(breakage, griffe.AttributeChangedValueBreakage)


def add_old_names(package: griffe.Object | griffe.Alias) -> None:
    """griffe reads the source, and so cannot see what the table does on import."""
    for old, new in MOVED.items():
        parent, _, name = old.rpartition(".")
        if new.startswith(f"{old}."):  # a package has taken the module's name
            for member in package[new].members.values():
                package[old].set_member(member.name, griffe.Alias(member.name, member))
        elif parent not in MOVED:
            package[parent].set_member(name, griffe.Alias(name, package[new]))


def read_settings_as_fields(owner: griffe.Object | griffe.Alias) -> None:
    """griffe knows `field`, but would take all of `setting(default, help, kw_only=True)` for a default."""
    for member in (each for each in owner.members.values() if not each.is_alias):
        if not isinstance(member, griffe.Function):
            read_settings_as_fields(member)
            continue
        for parameter in member.parameters:
            call = parameter.default
            if isinstance(call, griffe.ExprCall) and call.canonical_name == "setting":
                parameter.default = call.arguments[0]
                if "kw_only=True" in map(str, call.arguments):
                    parameter.kind = griffe.ParameterKind.keyword_only
        in_order = sorted(member.parameters, key=lambda each: each.kind is griffe.ParameterKind.keyword_only)
        if member.name == "__init__" and "dataclass" in owner.labels:
            member.parameters = griffe.Parameters(*in_order)


def main() -> None:
    today = griffe.load(PACKAGE, search_paths=[REPOSITORY], allow_inspection=False)
    read_settings_as_fields(today)
    add_old_names(today)
    for commit in RELEASED:
        released = griffe.load_git(PACKAGE, ref=commit, repo=REPOSITORY, allow_inspection=False)
        read_settings_as_fields(released)
        if broken := breakages(released, today):
            sys.exit("\n".join([f"These would break a program written for {commit}:", *broken]))
        print(f"Every public name and argument of {commit} is still there.")


if __name__ == "__main__":
    main()
