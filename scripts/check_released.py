"""Fails if a public name or argument of a released commit is gone, or has changed. It needs the git history."""

import sys
from pathlib import Path

import griffe

RELEASED = ("b15b512",)
REPOSITORY = Path(__file__).parents[1]
PACKAGE = "ccl_fairseq"


def breakages(released: griffe.Object | griffe.Alias, today: griffe.Object | griffe.Alias) -> list[str]:
    # An attribute's expression is no interface. The flags' defaults are, and tests/released compares those.
    found = griffe.find_breaking_changes(released, today)
    return [each.explain() for each in found if each.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE]


def main() -> None:
    today = griffe.load(PACKAGE, search_paths=[REPOSITORY], allow_inspection=False)
    for commit in RELEASED:
        released = griffe.load_git(PACKAGE, ref=commit, repo=REPOSITORY, allow_inspection=False)
        if broken := breakages(released, today):
            sys.exit("\n".join([f"These would break a program written for {commit}:", *broken]))
        print(f"Every public name and argument of {commit} is still there.")


if __name__ == "__main__":
    main()
