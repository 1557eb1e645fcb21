"""A real HTTP server on loopback that can misbehave."""

import re
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # as real servers do: a short body would wait 40 ms for the header's receipt

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_file(unquote(self.path).lstrip("/"))

    def send_file(self, name):
        server, path = self.server, self.server.root / name
        server.requests.append(name)
        fault = server.fault(name)
        if isinstance(fault, int):
            return self.reply(fault)
        if fault == "error page":
            return self.reply(200, b"<html>Please log in</html>")
        if fault == "bad record":
            return self.send_bad_record()
        if fault == "silence":
            self.close_connection = True
            return server.stopped.wait(2)
        if not path.is_file():
            return self.reply(404)
        size = path.stat().st_size
        asked = None if server.ignores_range else re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), min(size, int(asked[2] or size) + 1)) if asked else (0, size)
        if asked and start >= size:
            return self.reply(416)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(stop - start))
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.end_headers()
        if fault in ("drop", "bad record later"):
            stop, self.close_connection = (start + stop) // 2, True
        with path.open("rb") as file:
            file.seek(start)
            while file.tell() < stop:
                chunk = file.read(min(65536, stop - file.tell()))
                server.sent += len(chunk)
                self.wfile.write(chunk)
        if fault == "bad record later":
            self.send_bad_record()

    def send_bad_record(self):
        """Written past the TLS layer, as by a faulty link."""
        socket.socket.send(self.connection, b"\x17\x03\x03\x00\x20" + bytes(32))
        self.close_connection = True


class Server(ThreadingHTTPServer):
    """`fault(name)` may give a status, "drop", "silence" or "error page"; with TLS also "bad record [later]"."""

    def __init__(self, root, handler=Handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sent, self.ignores_range = [], 0, False
        self.fault, self.stopped = lambda name: None, threading.Event()
        root.mkdir(exist_ok=True)

    def use_tls(self, folder):
        """Returns the certificate, which nobody trusts yet."""
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*request, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket, self.url = context.wrap_socket(self.socket, server_side=True), self.url.replace("http", "https")
        return certificate

    def fail(self, word, *faults):
        """Meet the next requests for files with `word` in their name with these faults."""
        left = list(faults)
        self.fault = lambda name: left.pop(0) if left and word in name else None

    def handle_error(self, request, address):
        pass  # clients hang up early on purpose

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.stopped.set()
        self.shutdown()
        self.server_close()
