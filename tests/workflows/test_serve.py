"""`ccl serve`, on the loopback. Most tests have a stand-in for the model, which writes in capitals."""

import asyncio
import base64
import http.client
import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from fairseq_runs import ccl_refusal
from libretranslatepy import LibreTranslateAPI
from untrained_models import PRE_NORM, cache, write_checkpoint  # noqa: F401

from ccl_fairseq import Translator
from ccl_fairseq.limits import MAX_REQUEST_BYTES, MAX_REQUEST_CHARACTERS
from ccl_fairseq.workflows.serve import server
from ccl_fairseq.workflows.translate.doubts import Translation


class Shouting:
    direction, takes_audio, is_thread_safe = ("English", "deu_Latn"), False, False

    def __init__(self):
        self.batches, self.may_answer = [], threading.Event()
        self.may_answer.set()

    def translate_in_detail(self, lines, n_best):
        self.batches.append(lines)
        self.may_answer.wait()
        if "secret fault" in lines:
            raise RuntimeError(lines)
        loud = (line.upper().replace("CCL", "ccl") for line in lines)
        return [Translation(each, 0.5, ("repeated",) * ("AGAIN" in each), (f"{each}!",)[: n_best - 1]) for each in loud]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


@pytest.fixture
def serving(capsys):
    @contextmanager
    def run(key=None):
        running = server.Server(model := Shouting(), key)
        task = (loop := asyncio.new_event_loop()).create_task(running._serve("127.0.0.1", 0))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(loop.run_until_complete, task)
            try:
                yield int(wait_for(lambda: capsys.readouterr().err).rpartition(":")[2].strip("/\n")), model, running
            finally:
                model.may_answer.set()
                loop.call_soon_threadsafe(task.cancel)
        loop.close()

    return run


def post(port, body, path="/translate", **headers):
    """Return the status and the answer. A body that is no bytes is sent as JSON."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {"Content-Type": "application/json"} | {key.replace("_", "-"): value for key, value in headers.items()}
    connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_the_command_serves_a_published_client_and_logs_no_text(data, tmp_path):
    write_checkpoint(tmp_path / "model.pt", data, **PRE_NORM)
    translator = Translator(tmp_path / "model.pt")
    (tmp_path / "memory.tsv").write_text("a stored line\tas it was stored\n")
    command = ["serve", tmp_path / "model.pt", "--port", "0", "--api-key", "k", "--memory", tmp_path / "memory.tsv"]
    with subprocess.Popen([sys.executable, "-m", "ccl_fairseq", *command], stderr=subprocess.PIPE, text=True) as run:
        try:
            client = LibreTranslateAPI(
                next(line for line in run.stderr if "http://127.0.0.1:" in line).split()[-1], "k"
            )
            assert client.languages()[0] == {"code": "en", "name": "English", "targets": [translator.direction[1]]}
            assert client.detect("the dog")[0]["language"] == "en"
            found = client.translate("the dog sees Łukasz\na stored line", *translator.direction)
            assert found.split("\n") == [*translator.translate(["the dog sees Łukasz"]), "as it was stored"]
        finally:
            run.terminate()
        assert run.stderr.read() == ""


@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        ({"q": "  a b\r\n \n\tc\n", "source": "en-US", "target": "de"}, {"translatedText": "  A B\r\n \n\tC\n"}),
        (
            {"q": ["a", "b\nc"], "alternatives": 3},
            {"translatedText": ["A", "B\nC"], "alternatives": [["A!"], ["B!\nC!"]]},
        ),
        ({"q": "<p id=a>a <b>b</b> &lt;c", "format": "html"}, {"translatedText": "<p id=a>A <b>B</b> &lt;C"}),
        (
            {"q": "a", "source": "auto"},
            {"translatedText": "A", "detectedLanguage": {"language": "en", "confidence": 100}},
        ),
    ],
)
def test_the_protocol(serving, asked, answer):
    with serving() as (port, _, _):
        assert post(port, asked) == (200, answer)


def test_a_wrong_request_gets_its_reason_and_harms_no_other(serving, capsys):
    with serving() as (port, _, _):
        for asked, status, reason in [
            ({}, 400, "q must be"),
            ([], 400, "q must be"),
            ({"q": [1]}, 400, "q must be"),
            ({"q": "a", "format": "pdf"}, 400, "format text or html"),
            ({"q": "a", "alternatives": -1}, 400, "alternatives a number"),
            ({"q": "a", "target": "fr"}, 400, "only en to de"),
            ({"q": "a", "source": "fr"}, 400, "only en to de"),
            ({"q": "\ud800"}, 400, "surrogate"),
            (b'{"q": "secret', 400, "malformed"),
            (b"[" * 100_000, 400, "malformed"),
            ({"q": "a" * (MAX_REQUEST_CHARACTERS + 1)}, 413, "100,000 characters"),
            ({"q": "secret fault"}, 500, "RuntimeError"),
        ]:
            found, answer = post(port, asked)
            assert found == status and reason in answer["error"]
        assert post(port, b"", Content_Length=str(MAX_REQUEST_BYTES + 1))[0] == 413  # with the body still to come
        assert post(port, {"q": "a"}, "/other")[0] == 404
        assert post(port, {"q": "a" * MAX_REQUEST_CHARACTERS})[0] == 200
    assert "secret" not in "".join(capsys.readouterr())


def test_a_key_is_needed_once_there_is_one(serving):
    with serving("sesame") as (port, _, _):
        assert [post(port, {"q": "a", "api_key": key})[0] for key in (None, "", "sesamé", "sesame")] == [403] * 3 + [
            200
        ]
        assert post(port, {"q": "a", "api_key": "sesame"}, Host="example.org", Origin="https://example.org")[0] == 200


def test_without_a_key_no_page_from_elsewhere_is_served(serving):
    with serving() as (port, _, _):
        for headers in ({"Host": "example.org"}, {"Origin": "https://example.org"}, {"Origin": "null"}):
            assert post(port, {"q": "a"}, **headers)[0] == 403
        for headers in ({"Host": "[::1]:1"}, {"Origin": "http://localhost:3000"}, {"Origin": "moz-extension://a"}):
            assert post(port, {"q": "a"}, **headers)[0] == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.example.org"])
def test_another_address_needs_a_key(host, monkeypatch):
    monkeypatch.setenv("CCL_API_KEY", "")
    assert "set CCL_API_KEY" in ccl_refusal("serve", "no-model", "--host", host)


def test_requests_that_wait_form_one_batch_and_too_many_are_refused(serving, monkeypatch):
    with serving() as (port, model, running), ThreadPoolExecutor(6) as pool:
        monkeypatch.setattr(server, "MAX_REQUESTS_AT_ONCE", 6)
        model.may_answer.clear()
        answers = [pool.submit(post, port, {"q": "a"})]
        wait_for(lambda: model.batches)
        answers += [pool.submit(post, port, {"q": letter}) for letter in "bcdef"]
        wait_for(lambda: len(running._batcher._waiting) == 5)
        refused = post(port, {"q": "g"})[0]
        model.may_answer.set()
        assert [each.result()[1]["translatedText"] for each in answers] == list("ABCDEF")
        assert refused == 429 and list(map(sorted, model.batches)) == [["a"], list("bcdef")]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(serving):
    playwright = pytest.importorskip("playwright.sync_api")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with serving("sesame") as (port, _, _), playwright.sync_playwright() as driver:
        page, fetched = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(root := f"http://127.0.0.1:{port}/")
        page.fill("#text", "<img src=x onerror=alert(1)>\nagain again")
        page.fill("#key", "sesame")  # it appears once the server has asked for it
        page.click("button")
        assert page.inner_text("mark") == "AGAIN AGAIN" and page.inner_text("h1") == "English to German"
        assert page.inner_text("#lines span") == "<IMG SRC=X ONERROR=ALERT(1)>" and not page.query_selector("img")

        cue = "1\n00:00:01,000 --> 00:00:02,000\n<i>{}</i>\n"
        drop = """text => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([text], "film.srt"));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
        }"""
        page.evaluate(drop, cue.format("hello"))
        page.wait_for_selector("text=HELLO")
        with page.expect_download() as download:
            page.click("#download")
        assert download.value.suggested_filename == "film.de.srt"
        assert download.value.path().read_text() == cue.format("HELLO")
        assert all(url.startswith(root) for url in fetched)


def test_a_file_comes_back_whole_with_its_flags(serving):
    def upload(name, content):
        head = f'--b\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'
        body = f"{head}{content}\r\n--b--\r\n".encode()
        return post(port, body, "/translate_file", Content_Type="multipart/form-data; boundary=b")[1]

    with serving() as (port, _, _):
        answer = upload("a.html", "<p>again <b>now</b>")
        assert base64.b64decode(answer["translatedFileUrl"].partition(",")[2]) == b"<p>AGAIN <b>NOW</b>"
        assert [(each["text"], each["flags"]) for each in answer["lines"]] == [("AGAIN NOW", ["repeated"])]
        assert "is no .txt" in upload("a.json", "{}")["error"]
        assert upload("../a.srt", "prose")["error"].startswith("Cannot translate '../a.srt' as SRT")
        assert "characters, the limit" in upload("a.txt", "a\n" * MAX_REQUEST_CHARACTERS)["error"]
