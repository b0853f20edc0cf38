"""A server that speaks LibreTranslate's protocol, and has one page of its own."""

import asyncio
import base64
import ipaddress
import logging
import re
import secrets
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from babel import Locale

from ...data.pairs.sides import language_named
from ...errors import CCLError, quoted
from ...limits import MAX_BEAM, MAX_REQUEST_BYTES, MAX_REQUEST_CHARACTERS, MAX_REQUESTS_AT_ONCE
from ..documents.formats import format_of, translate_document
from ..documents.text_formats import translate_html
from ..translate.batching import Batcher
from ..translate.doubts import Translation
from ..translate.translator import Translator

_PAGE = Path(__file__).with_name("page.html")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_CORS = {"Access-Control-Allow-Origin": "*", "Access-Control-Allow-Headers": "Content-Type"}

Fields = dict[str, Any]


def is_loopback(host: str | None) -> bool:
    """Return whether a name or an address can only mean this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Server:
    """Answers with one text model. Requests that come while it is busy are translated together."""

    def __init__(self, translator: Translator, api_key: str | None) -> None:
        if translator.takes_audio:
            raise CCLError("This model translates speech; give a text model.")
        self._translator, self._api_key = translator, api_key
        self._source, self._target = (_code(lang or "auto") for lang in translator.direction)
        # With several batches under way, the cores search while Python prepares and checks.
        self._batcher = Batcher(self._translate_batch, threads=3 if translator.is_thread_safe else 1)
        self._threads, self._running = ThreadPoolExecutor(MAX_REQUESTS_AT_ONCE), 0
        self._detected = {"language": self._source, "confidence": 100}  # the model reads no other

    def run(self, host: str, port: int) -> None:
        """Serve until the process is told to stop."""
        self._ask(["This is a sentence."])  # so that no request waits for what is loaded on first use
        asyncio.run(self._serve(host, port))

    async def _serve(self, host: str, port: int) -> None:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None)
        logging.getLogger("aiohttp.server").disabled = True  # it would quote a malformed request
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port).start()
            shown = f"[{host}]" if ":" in host else host
            print(f"Translating into {self._target} at http://{shown}:{runner.addresses[0][1]}/", file=sys.stderr)
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        # Without a key, a page from elsewhere must not reach the model through the user's browser.
        origin = request.headers.get("Origin", "")
        callers = [f"//{request.host}", *[origin] * origin.startswith(("http", "null"))]
        try:
            if not self._api_key and not all(is_loopback(urlsplit(each).hostname) for each in callers):
                return web.json_response({"error": "Without an API key, only this machine is served."}, status=403)
            if request.path == "/":
                return web.FileResponse(_PAGE)
            return web.json_response(await self._answer(request), headers=_CORS)
        except web.HTTPError as error:
            status, message = error.status, str(error.text)
        except (ValueError, LookupError, RecursionError) as error:
            status, message = 400, str(error) if isinstance(error, CCLError) else "The request is malformed."
        except Exception as error:
            status, message = 500, f"The translation failed ({type(error).__name__})."
            print(message, file=sys.stderr)  # the error's own words may quote the text
        return web.json_response({"error": message}, status=status, headers=_CORS)

    async def _answer(self, request: web.Request) -> Any:
        if request.path == "/languages" or request.method == "OPTIONS":
            names, targets = Locale("en").languages, [(self._source, [self._target]), (self._target, [])]
            return [{"code": code, "name": names.get(code, code), "targets": into} for code, into in targets]
        jobs: dict[str, Any] = {"/translate": self._translate, "/translate_file": self._translate_file}
        jobs["/detect"] = lambda _: [self._detected]
        if request.method != "POST" or request.path not in jobs:
            raise web.HTTPNotFound(text=f"GET / or /languages, or POST to {', '.join(jobs)}.")
        if (request.content_length or 0) > MAX_REQUEST_BYTES:  # before the body is read
            raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, request.content_length or 0)
        body = await (request.json() if request.content_type == "application/json" else request.post())
        fields = {**request.query, **(body if isinstance(body, Mapping) else {})}
        if self._api_key and not secrets.compare_digest(str(fields.get("api_key")).encode(), self._api_key.encode()):
            raise web.HTTPForbidden(text="Invalid API key")
        source, target = (_code(str(fields.get(side) or "auto")) for side in ("source", "target"))
        if ("auto" not in (source, self._source) and source != self._source) or target not in ("auto", self._target):
            raise CCLError(f"This server translates only {self._source} to {self._target}.")
        if self._running >= MAX_REQUESTS_AT_ONCE:
            raise web.HTTPTooManyRequests(text=f"{MAX_REQUESTS_AT_ONCE} requests are waiting, the limit; try again.")
        self._running += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(jobs[request.path], fields))
        finally:
            self._running -= 1

    def _translate(self, fields: Fields) -> Fields:
        asked, form, others = fields.get("q"), fields.get("format") or "text", str(fields.get("alternatives") or 0)
        texts: list[Any] = asked if isinstance(asked, list) else [asked]
        if not all(isinstance(text, str) for text in texts) or form not in ("text", "html") or not others.isdecimal():
            raise CCLError("q must be a text or a list of texts, format text or html, and alternatives a number.")
        _check_texts(texts)
        if form == "html":
            found = [[page] for page in translate_html(texts, lambda lines: [each.text for each in self._ask(lines)])]
        else:
            rows, n_best = [text.split("\n") for text in texts], min(int(others) + 1, MAX_BEAM)
            lines = iter(self._ask([line for row in rows for line in row], n_best))
            found = [_join_best([next(lines) for _ in row], n_best) for row in rows]
        answer: Fields = {"translatedText": [each[0] for each in found]}
        answer |= {"alternatives": [each[1:] for each in found]} if int(others) else {}
        answer |= {"detectedLanguage": [self._detected] * len(found)} if fields.get("source") == "auto" else {}
        return answer if isinstance(asked, list) else {key: value[0] for key, value in answer.items()}

    def _translate_file(self, fields: Fields) -> Fields:
        """Return a file's translation in a data URL, so that nothing is stored, and its lines with their flags."""
        if not isinstance(upload := fields.get("file"), web.FileField):
            raise CCLError("Send the file as the form's field file.")
        if not format_of(name := Path(upload.filename)) and name.suffix.lower() not in ("", ".txt"):
            raise CCLError(f"{quoted(upload.filename)} is no .txt, .srt, .vtt, .po, .xliff, .html or .docx file.")
        with tempfile.TemporaryDirectory() as folder, upload.file:
            (path := Path(folder, "upload" + name.suffix)).write_bytes(upload.file.read())
            try:
                data, sources, found = translate_document(path, self._ask, (self._source, self._target))
            except CCLError as error:
                raise CCLError(str(error).replace(str(path), quoted(upload.filename))) from None
        url = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
        lines = [each._asdict() | {"source": source} for source, each in zip(sources, found, strict=True)]
        return {"translatedFileUrl": url, "lines": lines}

    def _ask(self, lines: list[str], n_best: int = 1) -> list[Translation]:
        _check_texts(lines)
        found = self._batcher.submit([(line, n_best) for line in lines]).result() if lines else []
        return list(map(_with_margins, lines, found))

    def _translate_batch(self, asked: list[tuple[str, int]]) -> list[Translation]:
        return self._translator.translate_in_detail([line for line, _ in asked], n_best=max(n for _, n in asked))


def _code(lang: str) -> str:
    """Return de for German, deu_Latn or de-AT."""
    return language_named(lang) or lang


def _check_texts(texts: list[str]) -> None:
    """Refuse texts before they join a batch, so that they cannot make another request fail."""
    if sum(map(len, texts)) + len(texts) - 1 > MAX_REQUEST_CHARACTERS:
        reason = f"The text has over {MAX_REQUEST_CHARACTERS:,} characters, the limit; send it in parts."
        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_CHARACTERS, 0, text=reason)
    if any(map(_NOT_TEXT.search, texts)):
        raise CCLError("The text holds a NUL or half of a surrogate pair.")


def _with_margins(line: str, translation: Translation) -> Translation:
    """Give a translation the white space that its line has at both ends."""
    margins = line[: len(line) - len(line.lstrip())], line.lstrip()[len(line.strip()) :]
    text, *others = (each.strip().join(margins) for each in (translation.text, *translation.alternatives))
    return translation._replace(text=text, alternatives=tuple(others))


def _join_best(lines: list[Translation], n_best: int) -> list[str]:
    """Return a text's best translations, given those of its lines."""
    ranked = ([(each.text, *each.alternatives)[: rank + 1][-1] for each in lines] for rank in range(n_best))
    return list(dict.fromkeys(map("\n".join, ranked)))
