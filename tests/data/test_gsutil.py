"""The real gsutil against a stand-in for Cloud Storage's JSON API, in a network namespace with loopback alone."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

from atari_pb import UserError
from atari_pb.data.download import download, slice_download
from atari_pb.data.transports import find_gsutil
from atari_pb.files import write_json
from tests.data.test_downloads import EPISODES, REAL, need, sources
from tests.support import mirrors
from tests.support.namespaces import run_isolated
from tests.support.server import Handler, Server

pytestmark = pytest.mark.slow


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
    server = Server(folder / "bucket", Bucket)
    server.use_tls(folder)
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


def test_the_sdks_gsutil_is_preferred_to_pips(tmp_path, monkeypatch):
    for program in ("venv/python", "venv/gsutil", "other/gsutil", "sdk/gsutil", "sdk/gcloud"):
        (tmp_path / program).parent.mkdir(exist_ok=True)
        (tmp_path / program).touch(0o755)
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "gcloud").symlink_to(tmp_path / "sdk" / "gcloud")
    monkeypatch.setattr("sys.executable", str(tmp_path / "venv" / "python"))
    for path, found in (("venv other sdk", "sdk"), ("venv links", "sdk"), ("venv other", "other"), ("none", "venv")):
        monkeypatch.setenv("PATH", os.pathsep.join(str(tmp_path / folder) for folder in path.split()))
        assert find_gsutil() == str(tmp_path / found / "gsutil")
