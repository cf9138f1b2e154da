"""The forms in which a passed value, or the secret part of one, may be written."""

from __future__ import annotations

import binascii
import json
import os
import re
from collections.abc import Iterator

_NAMES_A_CREDENTIAL = (
    r"secret|passw|passphrase|credential|(token|key|pass|pwd|(?<![a-z])(pw|pin|auth|sig))[\d_]*$"
)
_WORD = r"(?:[A-Z]?[a-z]+){1,3}[A-Z]?\d{0,4}(?:[vV]\d)?"
_UUID = r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_USER_AND_PASSWORD = r"(?:^|//)([^\s:/@]*):(?!//)(\S+)@"
_KEY_AND_VALUE = r"""\b(\w+)["']?\s*[=:]\s*(?="([^"]+)"|'([^']+)'|([^\s&;,"']+))"""


def is_a_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", text))


def names_a_credential(name: str) -> bool:
    return bool(re.search(_NAMES_A_CREDENTIAL, name.lower()))


def is_a_setting(name: str, value: str) -> bool:
    """Tells whether it is a number, a path or a few words, and nothing suggests a credential."""
    if names_a_credential(name) or any(_passwords_in(value)):
        return False
    if is_a_number(value):
        return "." in value or len(value) <= 14
    is_a_path = value.startswith(("/", "~/", "./", "../"))
    return bool(re.fullmatch(r"[\w ./:,~@-]*", value)) and (is_a_path or not _looks_random(value))


def parts_of(value: str) -> dict[str, bool]:
    """Returns a credential and what is secret in it alone, and whether each is a random text."""
    parts = dict.fromkeys([value, value.strip(), *_passwords_in(value)], False)
    lines = (line.strip() for line in value.splitlines() if "\n" in value)
    parts |= {line: False for line in lines if _looks_random(line)}
    return parts | {run: True for run in re.findall(r"[\w+/-]{16,}", value) if _looks_random(run)}


def spellings_of(text: str, *, encoded: bool) -> Iterator[bytes]:
    """Yields the text, then as escaped up to twice, and with `encoded` in base64 and hex."""
    once = dict.fromkeys([text, *_escaped(text)])
    twice = dict.fromkeys(again for spelling in once for again in _escaped(spelling))
    yield from map(os.fsencode, once | twice)
    if encoded:
        content = os.fsencode(text)
        for form in _in_base64(content):
            yield from (form, form.replace(b"+", b"-").replace(b"/", b"_"))
        yield content.hex().encode()


def _looks_random(text: str) -> bool:
    runs = re.findall(r"[A-Za-z0-9]{12,}", text)
    is_random = any(len(run) > 24 or not re.fullmatch(_WORD, run) for run in runs)
    return is_random or bool(re.search(_UUID, text))


def _passwords_in(value: str) -> Iterator[str]:
    """Yields those of a URL, a connection string or a JSON object."""
    found = [
        "".join(written)
        for key, *written in re.findall(_KEY_AND_VALUE, value)
        if names_a_credential(key)
    ]
    for user, password in re.findall(_USER_AND_PASSWORD, value):
        found += [password, f"{user}:{password}"]
    for password in found:
        from urllib.parse import unquote  # Most trials have no secret, and need not import it.

        yield from (password, unquote(password))


def _escaped(text: str) -> list[str]:
    if text.isascii() and text.isalnum():
        return []
    import html
    import shlex
    from urllib.parse import quote, quote_plus

    content = os.fsencode(text)
    in_urls = [quote(content), quote(content, safe=""), quote_plus(content)]
    in_urls.append(quote(content, safe="!#$%&'()*+,/:;=?@[]"))  # This is how requests quotes.
    in_html = html.escape(text)
    return [
        *in_urls,
        re.sub("%..", lambda found: found[0].lower(), in_urls[1]),
        *(spell(text)[1:-1] for spell in (repr, ascii, json.dumps)),
        json.dumps(text, ensure_ascii=False)[1:-1],
        repr(content)[2:-1],
        in_html,
        in_html.replace("&#x27;", "&#39;").replace("&quot;", "&#34;"),
        html.escape(text, quote=False),
        shlex.quote(text)[1:-1] if "'" in text else text,
    ]


def _in_base64(content: bytes) -> Iterator[bytes]:
    """Yields it encoded alone, and what is the same whatever precedes it, as a user's name does."""
    yield binascii.b2a_base64(content, newline=False)
    for before in range(3):
        encoded = binascii.b2a_base64(bytes(before) + content, newline=False)
        yield encoded[(0, 2, 3)[before] : (before + len(content)) * 4 // 3]
