"""Choosing, for each game, the first listed source that has its data."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from atari_pb.data.layouts import require_checkpoint
from atari_pb.data.transports import Corrupt, Transport, Unavailable, Unreachable, open_transport
from atari_pb.errors import UserError
from atari_pb.files import read_json, write_json
from atari_pb.progress import log
from atari_pb.specs.jobs import DownloadSpec, digest
from atari_pb.specs.site import Network, Source


class NoSource(UserError):
    pass


class MissingGames(NoSource):
    """No source has these games. `open_data` tells the user how to switch to open data, and what that costs."""

    def __init__(self, games: list[str], open_data: str = "set data.origin to open") -> None:
        self.games = games
        super().__init__(
            f"No source has {', '.join(games)}; each source's answer is above. You can:\n"
            f"  - use open data, which needs no download: {open_data}\n"
            "  - add a copy of your own to data.sources;\n"
            "  - record them with published DQN agents, in hours: --configfile configs/substitute_missing.yaml\n"
            "  - record them with Rainbow, in weeks on a GPU: --configfile configs/record_missing.yaml\n"
            "  - leave them out: --configfile configs/skip_missing.yaml\n"
            "Those three files list the 14 games that RL Unplugged lacks. Edit them if yours differ."
        )


def place_of(source: Source) -> str:
    """Return a source's location without its password, as receipts store it."""
    return open_transport(source.location).describe("").rstrip("/")


class Sources:
    """Chooses one source for all of a game's slices, and caches the choice in `folder` until the sources change."""

    def __init__(self, network: Network, folder: Path) -> None:
        self._network, self.listed, self.folder = network, network.sources, folder
        self._unreachable: dict[str, str] = {}

    def transport(self, source: Source) -> Transport:
        network = self._network
        return open_transport(source.location, network.retries, network.backoff_seconds, network.timeout_seconds)

    def refusal(self, source: Source, needs: Sequence[DownloadSpec]) -> str | None:
        """Return why the source cannot serve these downloads, or None. An unreachable source is not tried again."""
        if source.location in self._unreachable:
            return self._unreachable[source.location]
        try:
            transport = self.transport(source)
            for need in needs:
                require_checkpoint(source.layout, transport, need)
        except (Unavailable, Unreachable, Corrupt) as problem:
            if isinstance(problem, Unreachable):
                self._unreachable[source.location] = str(problem)
            return str(problem)
        return None

    def choose(self, needs: Sequence[DownloadSpec]) -> Source:
        """Return the source for `needs`, which all belong to one game."""
        game, listed = needs[0].game, self.listed
        choice = self.folder / game / f"source-{digest([source.model_dump() for source in listed])}.json"
        if choice.exists():
            return listed[read_json(choice)["place_in_list"]]
        reasons = []
        for place, source in enumerate(listed):
            if problem := self.refusal(source, needs):
                reasons.append(problem)
                log(f"{game}: {problem}")
            else:
                log(f"{game}: using {self.transport(source).describe(game)} ({source.layout})")
                write_json(choice, {"place_in_list": place, "passed_over": reasons})
                return source
        raise NoSource(f"No source has {game}. " + " ".join(reasons))

    def probe(self, needs: Sequence[DownloadSpec], threads: int = 8) -> dict[str, str]:
        """Return the layout chosen for each game. Raise `MissingGames` if any game has no source."""
        by_game = defaultdict(list)
        for need in needs:
            by_game[need.game].append(need)

        def layout_of(game: str) -> str | None:
            try:
                return self.choose(by_game[game]).layout
            except NoSource:
                return None

        with ThreadPoolExecutor(threads) as pool:
            layouts = dict(zip(by_game, pool.map(layout_of, by_game), strict=True))
        if missing := sorted(game for game, layout in layouts.items() if layout is None):
            raise MissingGames(missing)
        return {game: layout for game, layout in layouts.items() if layout}
