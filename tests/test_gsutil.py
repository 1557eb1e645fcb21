"""The real gsutil against a stand-in for Cloud Storage's JSON API, in a network namespace with loopback alone."""

import json
import os
import re
import ssl
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

from atari_pb import UserError
from atari_pb.data.download import download, slice_download
from atari_pb.files import write_json
from tests.support import mirrors
from tests.support.namespaces import run_isolated
from tests.support.server import Handler, Server
from tests.test_downloads import EPISODES, REAL, need, sources


class Bucket(Handler):
    def do_GET(self):
        found = re.fullmatch(r"(?:/download)?/storage/v1/b/([^/]+)/o(?:/(.+))?", urlsplit(self.path).path)
        name = unquote(found[2] or "")
        if "alt=media" in self.path:
            return self.send_file(name)
        path = self.server.root / name
        status = 403 if found[1] == "closed" else 200 if path.exists() else 404
        body = {"error": {"code": status, "message": "No."}} if status != 200 else {}
        if status == 200 and name:
            body = {"name": name, "bucket": found[1], "size": str(path.stat().st_size), "generation": "1"}
        self.reply(status, json.dumps(body).encode(), Content_Type="application/json")


def download_through_gsutil(folder):
    folder = Path(folder)
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = Server(folder / "bucket", Bucket)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    (folder / "boto").write_text(
        f"[Credentials]\ngs_json_host=127.0.0.1\ngs_json_port={server.server_port}\n"
        f"[Boto]\nhttps_validate_certificates=False\n[GSUtil]\nstate_dir={folder}\nsoftware_update_check_period=0\n"
    )
    os.environ["BOTO_CONFIG"] = str(folder / "boto")
    mirrors.write_dqn_replay(server.root / "dqn", mirrors.joined(EPISODES, padding=3))
    with server:
        server.fail("reward", 503)
        write_json(folder / "receipt.json", download(need(6000), sources(folder, ("dqn_replay", "gs://mirror/dqn"))))
        piece = slice_download(need(6000), folder / "receipt.json", folder / "downloads").opened()
        assert np.array_equal(piece.frames[:], REAL["observation"][:6000])
        assert server.sent < mirrors.dqn_file(server.root / "dqn", "observation").stat().st_size
        for location, status in (("gs://closed/dqn", 401), ("gs://mirror/elsewhere", 404)):
            with pytest.raises(UserError, match=f"gave {status}"):
                download(need(1), sources(folder, ("dqn_replay", location)))


def test_gsutil_fetches_a_prefix_retries_and_explains_refusals(tmp_path):
    run_isolated("net", "ip link set lo up", download_through_gsutil, tmp_path)
