"""The authors' layout: `<Game>/<field>_<run>_<n>.gz`, for DQN Replay and the authors' Far-OOD data."""

from atari_pb.data.layouts import Request
from atari_pb.suites.atari.layouts.arrays import ArrayLayout


class AuthorsLayout(ArrayLayout):
    def file(self, request: Request, field: str) -> str:
        return f"{request.game}/{field}_{request.run}_{request.checkpoint}.gz"


LAYOUT = AuthorsLayout()
