"""Small made-up reports, and a loopback stand-in for Anthropic's Messages API."""

import base64
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

EXAMPLE = Path(__file__).parents[1] / "data" / "example-report.pdf"


class Raw(str):
    """PDF operators that style the next line."""


def _text(x, y, words):
    """Text in which ^{...} is raised and small, as a footnote's mark is."""
    parts = re.split(r"\^\{(.*?)\}", words)
    shown = [
        f"/F 6 Tf 4 Ts <{part.encode('cp1252').hex()}> Tj /F 10 Tf 0 Ts"
        if odd % 2
        else f"<{part.encode('cp1252').hex()}> Tj"
        for odd, part in enumerate(parts)
    ]
    return f"BT {x} {y} Td {' '.join(shown)} ET"


def make_pdf(*pages, password=None):
    """A page is a list of lines. In a line, "|" starts the next column of a table."""
    writer, name = pypdf.PdfWriter(), NameObject
    font = {
        "/Type": "/Font",
        "/Subtype": "/Type1",
        "/BaseFont": "/Helvetica",
        "/Encoding": "/WinAnsiEncoding",
    }
    fonts = DictionaryObject({name("/F"): DictionaryObject({name(k): name(v) for k, v in font.items()})})
    for lines in pages:
        operators, style, y = ["/F 10 Tf"], "", 760
        for line in lines:
            if isinstance(line, Raw):
                style = line
                continue
            cells = [(40 if n == 0 else 300 + 80 * n, cell.strip()) for n, cell in enumerate(line.split("|"))]
            operators += ["q", style, *(_text(x, y, cell) for x, cell in cells if cell), "Q"]
            style, y = "", y - 16
        page, stream = writer.add_blank_page(1100, 800), DecodedStreamObject()
        stream.set_data("\n".join(operators).encode())
        page[name("/Resources")] = DictionaryObject({name("/Font"): fonts})
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    content = io.BytesIO()
    writer.write(content)
    return content.getvalue()


def item(field, value, quote, page=1, pictured=False):
    return {"field": field, "value": str(value), "page": page, "quote": quote, "pictured": pictured}


def _objects(schema):
    if isinstance(schema, dict):
        yield schema
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _objects(child)


class FakeClaude(ThreadingHTTPServer):
    """Enforces the documented limits, then answers with each of `failures` in turn, then with `findings`."""

    KEY = "test-key"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.findings, self.failures, self.stop_reason, self.text = [], [], "end_turn", None
        self.requests, self.sent_pages = [], []
        self.entered, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        """A client that timed out has hung up."""

    def problem(self, request):
        schemas = list(_objects(request["output_config"]["format"]["schema"]))
        objects = [schema for schema in schemas if schema.get("type") == "object"]
        document = request["messages"][0]["content"][0]
        pdf = pypdf.PdfReader(io.BytesIO(base64.b64decode(document["source"]["data"])))
        broken = {
            "encrypted PDF": pdf.is_encrypted,
            "over 100 pages": not pdf.is_encrypted and len(pdf.pages) > 100,
            "citations with structured output": "citations" in document,
            "temperature": "temperature" in request,
            "needs streaming": request["max_tokens"] > 21_333,
            "open object": any(schema.get("additionalProperties") is not False for schema in objects),
            "optional properties": sum(len(o["properties"]) - len(o["required"]) for o in objects) > 24,
            "nullable properties": sum("anyOf" in schema for schema in schemas) > 16,
            "bounds": any({"minimum", "maximum", "maxLength"} & schema.keys() for schema in schemas),
        }
        if not any(broken.values()):
            self.sent_pages = [page.extract_text() for page in pdf.pages]
        return next((name for name, is_broken in broken.items() if is_broken), None)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        server.requests.append(request)
        server.entered.set()
        server.may_answer.wait(10)
        if self.headers["Authorization"] != f"Bearer {server.KEY}":
            return self.fail(401, "invalid key")
        if len(body) > 32e6:
            return self.fail(413, "request too large")
        if problem := server.problem(request):
            return self.fail(400, problem)
        if server.failures:
            return self.fail(server.failures.pop(0), "try later")
        text = server.text or json.dumps({"findings": server.findings})
        content = [
            {"type": "thinking", "thinking": "Reading.", "signature": "x"},
            {"type": "text", "text": text},
        ]
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"]}
        usage = {"input_tokens": 1, "output_tokens": 1}
        self.answer(200, message | {"content": content, "stop_reason": server.stop_reason, "usage": usage})

    def fail(self, status, message):
        self.answer(status, {"type": "error", "error": {"type": "api_error", "message": message}})

    def answer(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        for header in [
            ("Content-Type", "application/json"),
            ("Content-Length", len(body)),
            ("retry-after-ms", 1),
        ]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def serve_claude(monkeypatch):
    """The body of a fixture that points the real SDK at a `FakeClaude`."""
    with FakeClaude() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", server.KEY)
        yield server
        server.may_answer.set()
        server.shutdown()
