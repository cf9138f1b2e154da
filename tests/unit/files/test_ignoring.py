import random
import re
from contextlib import suppress
from pathlib import Path

import pytest
from pathspec import GitIgnoreSpec

from tfjobs.files.ignoring import IgnoreFile


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_trying_only_the_likely_patterns_gives_the_verdict_of_trying_all():
    rng, verdicts = random.Random(0), set()
    words = ["a", "b", "ab", ".c", " ", "!", "#", "[", "]"]
    signs = [*words, "*", "**", "?", "/", "/", "[ab]", "[!a]", "\\"]
    for _ in range(500):
        lines, valid = ["".join(rng.choices(signs, k=rng.randint(1, 4))) for _ in range(5)], []
        for line in lines:
            with suppress(ValueError, re.error):
                valid += GitIgnoreSpec.from_lines([line]).patterns
        ours, every = IgnoreFile(Path("/top"), lines), GitIgnoreSpec(valid)
        for _ in range(20):
            parts = (
                "".join(rng.choices(words, k=rng.randint(1, 2))) for _ in range(rng.randint(1, 3))
            )
            name = "/".join(parts) + rng.choice(["", "/"])
            verdicts.add(verdict := ours.verdict(f"/top/{name}"))
            assert verdict == every.check_file(name).include, (lines, name)
    assert verdicts == {True, False, None}
