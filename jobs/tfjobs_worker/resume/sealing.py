"""Encrypting checkpoints under the passed values, which a variable may hold in any form.

The next attempt has the same values, and so gets back exactly what was saved. The worker may use no
cryptography package, so this is a stream cipher made of the standard library's SHAKE-128.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
from functools import cached_property
from pathlib import Path
from typing import IO

from ..protocol import replacing
from ..protocol.secret_spellings import names_a_credential
from ..protocol.secrets import Secrets

_CHUNK = 1 << 20
_NONCE = 16
_ROUNDS = 100_000  # They make it slow to test guesses of a weak password against a checkpoint.


class Seal:
    def __init__(self, secrets: Secrets, salt: str) -> None:
        self._values, self._salt = json.dumps(secrets.values, sort_keys=True), salt

    @classmethod
    def of(cls, secrets: Secrets, salt: str) -> Seal | None:
        """Returns None if there is nothing to hide."""
        is_needed = secrets or any(map(names_a_credential, secrets.values))
        return cls(secrets, salt) if is_needed else None

    @cached_property
    def _key(self) -> bytes:
        return hashlib.pbkdf2_hmac("sha256", self._values.encode(), self._salt.encode(), _ROUNDS)

    @property
    def _magic(self) -> bytes:
        return hashlib.sha256(self._key).digest()[:16]

    @property
    def id(self) -> str:
        return self._magic.hex()

    def encrypt(self, path: Path) -> None:
        with path.open("rb") as plain:
            if plain.read(len(self._magic)) == self._magic:  # It is linked from an earlier one.
                return
            plain.seek(0)
            with replacing(path) as sealed:
                nonce = os.urandom(_NONCE)
                sealed.write(self._magic + nonce)
                self._copy(plain, sealed, nonce)

    def decrypt(self, path: Path, into: Path) -> None:
        with path.open("rb") as sealed, into.open("wb") as plain:
            sealed.seek(len(self._magic))
            self._copy(sealed, plain, sealed.read(_NONCE))

    def _copy(self, source: IO[bytes], target: IO[bytes], nonce: bytes) -> None:
        import numpy as np  # A trial without checkpoints leaves this to its script.

        for number in itertools.count():
            if not (chunk := source.read(_CHUNK)):
                return
            pad = hashlib.shake_128(self._key + nonce + b"%d" % number).digest(len(chunk))
            target.write((np.frombuffer(chunk, np.uint8) ^ np.frombuffer(pad, np.uint8)).data)
