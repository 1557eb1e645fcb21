import torch

from atari_pb.seeding import derive_seed


def seed_torch(*names: object) -> None:
    """Seed torch's global generators, cheaply enough for every step. `torch.manual_seed` records a slow traceback."""
    seed = derive_seed(*names)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    elif torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)
