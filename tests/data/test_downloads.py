"""Downloads, against a real server on loopback."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from atari_pb import UserError
from atari_pb.data.download import download, slice_download
from atari_pb.data.sources import Sources
from atari_pb.files import write_json
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.specs.site import Network, Source
from tests.support import mirrors
from tests.support.server import Server

EPISODES = mirrors.made_up_episodes([500] * 24)
REAL = mirrors.joined(EPISODES)


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    root = tmp_path_factory.mktemp("mirror")
    mirrors.write_dqn_replay(root, mirrors.joined(EPISODES, padding=3))
    return root


@pytest.fixture
def served(server, mirror):
    shutil.copytree(mirror, server.root, dirs_exist_ok=True)
    return server


def sources(folder, *listed):
    listed = [Source(layout=layout, location=str(location)) for layout, location in listed]
    return Sources(Network(sources=listed, retries=3, backoff_seconds=0.01, timeout_seconds=1), folder / "downloads")


def need(rows=1, game="Breakout", checkpoints=(1,)):
    return DownloadSpec(game=game, run=1, checkpoints=checkpoints, rows=rows)


def fetch(server, folder, rows):
    """Download, and then slice without asking the server again."""
    write_json(folder / f"{rows}.json", download(need(rows), sources(folder, ("dqn_replay", server.url))))
    return slice_download(need(rows), folder / f"{rows}.json", folder / "downloads").opened()


def assert_right(piece, rows):
    assert np.array_equal(piece.frames[:], REAL["observation"][:rows])
    assert np.array_equal(piece.actions, REAL["action"][:rows])


def test_a_download_stops_early_and_slices_offline(served, tmp_path):
    write_json(tmp_path / "receipt.json", download(need(600), sources(tmp_path, ("dqn_replay", served.url))))
    assert served.sent < mirrors.dqn_file(served.root, "observation").stat().st_size / 8
    served.fault = lambda name: 500
    asked = len(served.requests)
    piece = slice_download(need(600), tmp_path / "receipt.json", tmp_path / "downloads").opened()
    assert_right(piece, 600)
    assert len(served.requests) == asked
    assert piece.summary()["source"] == served.url


@pytest.mark.slow
def test_a_longer_request_extends_the_prefix_and_a_shorter_one_fetches_nothing(served, tmp_path):
    fetch(served, tmp_path / "alone", 6000)
    alone, served.sent = served.sent, 0
    fetch(served, tmp_path, 3000)
    served.sent = 0
    assert_right(fetch(served, tmp_path, 6000), 6000)
    assert served.sent < 0.7 * alone
    served.sent = 0
    assert_right(fetch(served, tmp_path, 100), 100)
    assert served.sent == 0


def test_requests_for_one_file_can_run_at_once(served, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        pieces = list(pool.map(lambda rows: fetch(served, tmp_path, rows), (3000, 1000, 2000)))
    for piece in pieces:
        assert_right(piece, len(piece))


@pytest.mark.parametrize("ignores_range", [False, True])
@pytest.mark.parametrize("fault", ["drop", "silence", 429, 500, 503])
@pytest.mark.slow
def test_passing_faults_give_the_same_slice(served, tmp_path, fault, ignores_range):
    served.ignores_range = ignores_range
    fetch(served, tmp_path, 300)
    served.fail("observation", fault, fault)
    assert_right(fetch(served, tmp_path, 7000), 7000)


@pytest.mark.parametrize(("status", "cause"), [(401, "credentials"), (403, "denied"), (404, "no such file")])
def test_refusals_are_final_and_explained(served, tmp_path, status, cause):
    served.fault = lambda name: status
    with pytest.raises(UserError, match=f"observation_ckpt.1.gz gave {status}.*{cause}"):
        fetch(served, tmp_path, 10)
    assert len(served.requests) == 1


@pytest.mark.parametrize("fault", ["bad record", "bad record later"])
@pytest.mark.slow
def test_a_tls_error_is_retried_and_the_source_kept(mirror, tmp_path, monkeypatch, capsys, fault):
    server = Server(mirror)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(server.use_tls(tmp_path)))
    with server:
        server.fail("observation", fault, fault, None, fault)
        assert_right(fetch(server, tmp_path, 3000), 3000)
    assert "SSLError; resuming" in capsys.readouterr().err


def test_a_certificate_that_is_not_trusted_is_final(mirror, tmp_path, capsys):
    server = Server(mirror)
    server.use_tls(tmp_path)
    with server, pytest.raises(UserError, match=r"not trusted: self.signed.*REQUESTS_CA_BUNDLE"):
        fetch(server, tmp_path, 10)
    assert "resuming" not in capsys.readouterr().err


def test_retries_end(served, tmp_path):
    served.fault = lambda name: 503 if "reward" in name else None
    with pytest.raises(UserError, match=r"reward_ckpt.1.gz failed 4 times.*503"):
        fetch(served, tmp_path, 10)


def test_an_error_page_is_named_and_not_kept(served, tmp_path):
    served.fail("action", "error page")
    with pytest.raises(UserError, match=r"action_ckpt.1.gz is not a gzip file.*error page"):
        fetch(served, tmp_path, 10)
    assert_right(fetch(served, tmp_path, 10), 10)


def test_a_file_that_changed_on_the_server_is_fetched_afresh(served, tmp_path):
    mirrors.write_dqn_replay(served.root, mirrors.joined(mirrors.made_up_episodes([6000], seed=1), padding=3))
    fetch(served, tmp_path, 300)
    mirrors.write_dqn_replay(served.root, mirrors.joined(EPISODES[:12], padding=3))
    assert_right(fetch(served, tmp_path, 3000), 3000)


def test_a_password_in_the_url_is_not_recorded(served, tmp_path):
    receipt = download(need(10), sources(tmp_path, ("dqn_replay", served.url.replace("//", "//me:secret@"))))
    assert receipt["source"] == served.url


def test_each_game_takes_the_first_source_that_has_it(served, tmp_path):
    for game in ("Breakout", "Pong"):
        mirrors.write_rl_unplugged(tmp_path / "second", EPISODES[:1], game=game)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}"
        listed = sources(
            tmp_path, ("dqn_replay", dead), ("dqn_replay", served.url), ("rl_unplugged", tmp_path / "second")
        )
        assert listed.probe([need(), need(game="Pong")]) == {"Breakout": "dqn_replay", "Pong": "rl_unplugged"}
        with pytest.raises(UserError, match=r"(?s)No source has Skiing, Tennis;.*record_missing.*skip_missing"):
            listed.probe([need(game=game) for game in ("Tennis", "Pong", "Skiing")])


def test_a_source_that_lacks_a_needed_checkpoint_does_not_count(served, tmp_path):
    with pytest.raises(UserError, match="No source has Breakout"):
        sources(tmp_path, ("dqn_replay", served.url)).probe([need(), need(checkpoints=(50, 49, 48))])
