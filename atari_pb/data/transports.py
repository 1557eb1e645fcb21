"""Reading the start of a file from a folder, an HTTP(S) server or a gs:// bucket."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote, urlsplit

import requests
import urllib3

from atari_pb.errors import UserError
from atari_pb.progress import log

Chunks = Generator[bytes, None, None]
CHUNK = 32 * 1024
_GLANCE = 2048


class Unavailable(UserError):
    """The source lacks the file or denies access to it. Retrying does not help."""


class Unreachable(UserError):
    """The source did not answer after all retries."""


class Corrupt(UserError):
    """The file's bytes do not match its layout."""


class _Interrupted(Exception):
    def __init__(self, reason: object, wait: float = 0.0) -> None:
        super().__init__(reason)
        self.wait = wait


class Transport(Protocol):
    def describe(self, name: str) -> str:
        """The file's full path or URL, for messages."""

    def chunks(self, name: str, start: int = 0, glance: bool = False) -> Chunks:
        """Yield the file's bytes from `start`. Close the generator to stop early. `glance` requests small ranges."""


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def describe(self, name: str) -> str:
        return str(self.root / name)

    def chunks(self, name: str, start: int = 0, glance: bool = False) -> Chunks:
        if not (self.root / name).is_file():
            raise Unavailable(f"{self.describe(name)} does not exist.")
        with (self.root / name).open("rb") as file:
            file.seek(start)
            while chunk := file.read(CHUNK):
                yield chunk


class _Remote(ABC):
    """A transport that requests bounded byte ranges. Open-ended ones would buffer megabytes that are never read."""

    least_range = 128 * 1024

    def __init__(self, url: str, retries: int, backoff: float, timeout: float) -> None:
        self._url, self._retries, self._backoff, self._timeout = url.rstrip("/"), retries, backoff, timeout

    def describe(self, name: str) -> str:
        return f"{re.sub('//[^/]*@', '//', self._url)}/{name}"  # without a password

    @abstractmethod
    def _fetch(self, name: str, start: int, length: int) -> Generator[bytes, None, bool]:
        """Yield bytes from `start`, about `length` of them, and return whether the file has ended."""

    def chunks(self, name: str, start: int = 0, glance: bool = False) -> Chunks:
        failures = 0
        while True:
            fetching = self._fetch(name, start, max(_GLANCE if glance else self.least_range, start // 4))
            try:
                while True:
                    chunk = next(fetching)
                    start, failures = start + len(chunk), 0
                    yield chunk
            except StopIteration as finished:
                if finished.value:
                    return
            except _Interrupted as error:
                failures += 1
                self._back_off(name, start, failures, error)
            finally:
                fetching.close()

    def _back_off(self, name: str, start: int, failures: int, error: _Interrupted) -> None:
        if failures > self._retries:
            raise Unreachable(f"{self.describe(name)} failed {failures} times, last with: {error}") from None
        wait = min(60.0, max(error.wait, self._backoff * 2 ** (failures - 1)))
        log(f"{self.describe(name)}: {error}; resuming from byte {start:,} in {wait:g} s")
        time.sleep(wait)


def _refusal(place: str, status: int) -> Unavailable:
    reason = {
        401: "it needs credentials. For a bucket, give its gs:// URL and log in with `gcloud auth login`",
        403: "access is denied. The bucket may be closed, or need credentials through its gs:// URL",
        404: "there is no such file. Check the location and the layout",
    }.get(status, "the server refuses the request")
    return Unavailable(f"{place} gave {status}: {reason}.")


class Http(_Remote):
    def __init__(self, url: str, retries: int, backoff: float, timeout: float) -> None:
        super().__init__(url, retries, backoff, timeout)
        self._session = requests.Session()

    def page(self, name: str, query: str, most: int) -> bytes:
        """Fetch a generated response, such as a listing. It cannot be resumed, so a retry starts again."""
        failures = 0
        while True:
            content = bytearray()
            try:
                with closing(self._fetch(name, 0, most, query)) as chunks:
                    for chunk in chunks:
                        content += chunk
                        if len(content) > most:
                            raise Corrupt(f"{self.describe(name)} gave more than {most:,} bytes, which is the limit.")
                return bytes(content)
            except _Interrupted as error:
                failures += 1
                self._back_off(name, 0, failures, error)

    def _fetch(self, name: str, start: int, length: int, query: str = "") -> Generator[bytes, None, bool]:
        # Unless we accept gzip, Google's servers unpack the file and ignore the range.
        headers = {"Range": f"bytes={start}-{start + length - 1}", "Accept-Encoding": "gzip"}
        url = f"{self._url}/{quote(name)}"
        if query:
            url, headers = f"{url}?{query}", {"Accept-Encoding": "identity"}
        try:
            with self._session.get(url, headers=headers, stream=True, timeout=self._timeout) as response:
                status = response.status_code
                if status == 416:
                    return True
                if status in (408, 429) or status >= 500:
                    wait = response.headers.get("Retry-After", "")
                    raise _Interrupted(f"status {status}", float(wait) if wait.isdecimal() else 0.0)
                if status not in (200, 206):
                    raise _refusal(self.describe(name), status)
                span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", response.headers.get("Content-Range", ""))
                if status == 206 and (span is None or not int(span[1]) <= start <= int(span[2])):
                    raise Corrupt(f"{self.describe(name)}: the server sent another range than was asked for.")
                position = int(span[1]) if status == 206 and span else 0
                while chunk := response.raw.read1(CHUNK, decode_content=False):
                    if wanted := chunk[max(0, start - position) :]:
                        yield wanted
                    position += len(chunk)
                if status == 200 or span is None:
                    return True
                if position <= int(span[2]):
                    raise _Interrupted("the answer was cut short")
                return position < start + length if span[3] == "*" else position >= int(span[3])
        except requests.exceptions.InvalidURL as error:
            raise Unreachable(f"{self.describe(name)}: {error}") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if refusal := _certificate_error(error):
                raise Unreachable(
                    f"{self.describe(name)} has a certificate that is not trusted: {refusal.verify_message}. "
                    "If its authority is your own, put that authority's certificate in REQUESTS_CA_BUNDLE."
                ) from None
            raise _Interrupted(type(error).__name__) from None


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    """Find a certificate error among the causes. It is the only TLS error that retrying cannot fix."""
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


def find_gsutil() -> str | None:
    """Find gsutil. The Cloud SDK's copy is preferred, since pip's copy lacks the `gcloud auth` login."""
    gcloud = shutil.which("gcloud")
    beside_gcloud = [Path(gcloud).resolve().parent, Path(gcloud).parent] if gcloud else []
    beside_python = Path(sys.executable).parent
    elsewhere = [folder for folder in os.get_exec_path() if Path(folder) != beside_python]
    return shutil.which("gsutil", path=os.pathsep.join(map(str, [*beside_gcloud, *elsewhere, beside_python])))


class Gsutil(_Remote):
    """The transport for buckets that need credentials. gsutil reads the credentials from its configuration."""

    least_range = 1024 * 1024  # each call costs a second or two

    def _fetch(self, name: str, start: int, length: int) -> Generator[bytes, None, bool]:
        program = find_gsutil()
        if program is None:
            raise UserError(
                "A gs:// source needs gsutil. Install the Google Cloud SDK, or this package's `gsutil` extra."
            )
        # Disable gsutil's retries: `chunks` retries instead, resuming the download and logging each failure.
        command = [program, "-o", "Boto:num_retries=0", "cat", "-r", f"{start}-{start + length - 1}"]
        try:
            result = subprocess.run(
                [*command, f"{self._url}/{name}"],
                capture_output=True,
                stdin=subprocess.DEVNULL,
                timeout=30 + self._timeout,
            )
        except subprocess.TimeoutExpired as late:
            if late.stdout:
                yield late.stdout
            raise _Interrupted("gsutil timed out") from None
        if result.stdout:
            yield result.stdout
        if result.returncode == 0:
            return len(result.stdout) < length
        complaint = result.stderr.decode(errors="replace").strip()
        if "no configured credentials" in " ".join(complaint.split()):
            raise _refusal(self.describe(name), 401)
        if found := re.search(r"(?:Exception|Error): (40[134])\b|No URLs matched", complaint):
            raise _refusal(self.describe(name), int(found[1] or 404))
        raise _Interrupted(complaint.splitlines()[-1] if complaint else f"gsutil's exit status {result.returncode}")


def open_transport(location: str, retries: int = 5, backoff: float = 1.0, timeout: float = 60.0) -> Transport:
    scheme = location.partition("://")[0].lower() if "://" in location else ""
    if scheme in ("http", "https"):
        return Http(location, retries, backoff, timeout)
    if scheme == "gs":
        return Gsutil(location, retries, backoff, timeout)
    if scheme not in ("", "file"):
        raise UserError(f"{location}: a source is a folder, an http(s):// URL or a gs:// URL.")
    return Folder(folder_at(location))


def folder_at(location: str) -> Path:
    """Return the folder that a path or a file:// URL names."""
    return Path(unquote(urlsplit(location).path)) if "://" in location else Path(location).expanduser()
