import base64
import html
import io
import json
import pprint
import shlex
import textwrap
from types import SimpleNamespace
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfjobs.launching.ending.secrets import without_secrets
from tfjobs.records.outcome import Outcome
from tfjobs.records.states import AttemptStatus
from tfjobs_worker.protocol.secrets import HidingStream, Secrets

TOKEN = "Zq7x/Wv+9'k\"é<&> \\Jp3=Rt5y"
RANDOM = "ghp_Zq7xWv9kJp3Rt5yLm2Nb8Vc4Xs6Df1Gh0Tu"
PEM = f"-----BEGIN KEY-----\n{RANDOM[4:]}\n{RANDOM[::-1]}\n-----END KEY-----\n"


def basic_auth(user):
    return lambda text: base64.b64encode(f"{user}:{text}".encode()).decode()


SPELLINGS = [
    *(str, repr, ascii, json.dumps, html.escape, shlex.quote, quote, quote_plus),
    *(basic_auth(user) for user in ("a", "ab", "abc")),
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: repr(text.encode()),
    lambda text: json.dumps(json.dumps(repr(text))),
    lambda text: base64.encodebytes(text.encode()).decode(),
    lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
    lambda text: text.encode().hex(),
    lambda text: textwrap.fill(text, 11, initial_indent="  ", subsequent_indent="  "),
    lambda text: pprint.pformat(text, width=12),
]


@pytest.mark.parametrize("value", [TOKEN, RANDOM, PEM], ids=["odd", "random", "lines"])
def test_each_spelling_is_found_and_hidden(value):
    secrets = Secrets({"X": value})
    for spell in SPELLINGS:
        text = f"before {spell(value)} after"
        assert secrets.found_in(text.encode()) == "X", text
        start, end = secrets.hide(text).split("[hidden]")
        assert start.startswith("before ") and end.endswith(" after")
        assert len(start + end) <= len("before  after") + 10, text


@pytest.mark.parametrize(
    ("value", "text", "hidden"),
    [
        ("postgres://me:p%40ssword@db/x", "p@ssword p%40ssword db", "[hidden] [hidden] db"),
        ("postgres://me:a1b@db/x", "login me:a1b", "login [hidden]"),
        ("host=db password='open sesame'", "db: open sesame", "db: [hidden]"),
        ("https://h/x?sig=opensesame&v=latest", "opensesame latest", "[hidden] latest"),
        ('{"user": "someone", "api_key": "opensesame"}', "someone opensesame", "someone [hidden]"),
        (PEM, f"line 2: {RANDOM[4:]}", "line 2: [hidden]"),
        (RANDOM, f"{RANDOM[:20]}...", "[hidden]..."),
        ("cifar10", "cifar10, cifar100", "[hidden], cifar100"),
        ("0.0001", "0.0001 0.00012 10.0001", "[hidden] 0.00012 10.0001"),
        ("123456", "123456. 0.123456 123456.5", "[hidden]. 0.123456 123456.5"),
        ("true", "true", "true"),
    ],
)
def test_what_is_hidden_and_what_is_left(value, text, hidden):
    assert Secrets({"X": value}).hide(text) == hidden


def test_settings_are_told_from_credentials():
    settings = {"A": "cifar10", "B": "EfficientNetV2", "C": "/tmp/x7k2m9q4w8e1r5", "D": "1e-05"}
    settings |= {"TOKENIZER": "bert-base-uncased", "E": "http://localhost:5000", "F": "word2vec"}
    credentials = {"DB_PASSWORD": "postgres", "G": RANDOM, "H": "a://b:c@d", "I": "hunter2!"}
    assert Secrets(settings | credentials).credentials.values == credentials


def test_labels_stay_distinct_and_can_be_undone():
    secrets = Secrets({"A": RANDOM, "B": TOKEN})
    paths = [f"/data/{part}/\udce9" for part in (RANDOM, TOKEN, quote(TOKEN))]
    labels = list(map(secrets.label, paths))
    assert labels[:2] == ["/data/[hidden:A]/\udce9", "/data/[hidden:B]/\udce9"]
    assert list(map(secrets.reveal, labels)) == paths


def test_a_file_is_searched_across_its_chunks_and_in_wide_characters():
    secrets = Secrets({"A": RANDOM})
    for content in (RANDOM.encode(), RANDOM.encode("utf-32-le")):
        assert secrets.found_in_file(io.BytesIO(b"x" * (2**20 - 9) + content)) == "A"
    assert secrets.found_in_file(io.BytesIO(RANDOM[:-1].encode())) is None


@given(st.integers(5, 40), st.lists(st.integers(0, 70)))
def test_a_wrapped_value_is_hidden_wherever_the_output_is_cut(width, cuts):
    text = textwrap.fill(f"key={RANDOM}.", width).encode()
    stream, edges = HidingStream(Secrets({"A": RANDOM})), [0, *sorted(cuts), None]
    written = b"".join(stream.feed(text[a:b]) for a, b in zip(edges, edges[1:], strict=False))  # noqa: RUF007
    start, end = (written + stream.feed(b"", is_last=True)).split(b"[hidden]")
    assert b"key=ghp".startswith(start.replace(b"\n", b"")) and end.strip() == b"."


def test_names_and_links_among_a_trials_files_are_labelled(tmp_path, monkeypatch):
    monkeypatch.setenv("A", RANDOM)
    monkeypatch.delenv("B", raising=False)
    files = tmp_path / "files"
    (files / RANDOM).mkdir(parents=True)
    (files / RANDOM / f"{RANDOM}.txt").write_text("kept")
    (files / "latest").symlink_to(f"{RANDOM}/{RANDOM}.txt")
    attempt = SimpleNamespace(request=SimpleNamespace(secret_names=["A", "B"]))
    run = SimpleNamespace(attempts=[attempt], files=files, work_dir=files, checkpoints=tmp_path)
    outcome = without_secrets(run, Outcome(AttemptStatus.SUCCEEDED, 0, 0))
    assert (files / "latest").resolve() == files / "[hidden:A]" / "[hidden:A].txt"
    assert (files / "latest").read_text() == "kept"
    [note] = outcome.notes
    assert str(note) == "its files were not searched for B, which is not set now."
