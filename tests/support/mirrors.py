"""Writing data in the three layouts, with none of the package's readers' code."""

import gzip
import io
import struct
from dataclasses import dataclass

import numpy as np
from PIL import Image
from tensorboard.summary.writer.record_writer import RecordWriter


@dataclass
class Episode:
    frames: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray


def made_up_episodes(lengths, seed=0, actions=4):
    """Frames are never black, and partly noise, so that files have some size."""
    rng, episodes = np.random.default_rng(seed), []
    for length in lengths:
        frames = np.full((length, 84, 84), 7, np.uint8)
        frames[:, :2] = rng.integers(1, 256, (length, 2, 84))
        rewards = rng.choice([-1, 0, 0, 1], length).astype(np.float32)
        episodes.append(Episode(frames, rng.integers(actions, size=length), rewards))
    return episodes


def joined(episodes, padding=0):
    """The fields as Dopamine's buffer holds them, or with no padding as a slice should."""

    def column(parts, dtype):
        return np.concatenate(
            [np.concatenate([np.zeros((padding, *p.shape[1:]), dtype), p.astype(dtype)]) for p in parts]
        )

    return {
        "observation": column([episode.frames for episode in episodes], np.uint8),
        "action": column([episode.actions for episode in episodes], np.int32),
        "reward": column([episode.rewards for episode in episodes], np.float32),
        "terminal": column([np.arange(len(e.actions)) == len(e.actions) - 1 for e in episodes], np.uint8),
    }


def npy_bytes(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def write_gzip(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1))
    return path


def dqn_file(root, field, game="Breakout", run=1, checkpoint=1):
    prefix = "" if field == "add_count" else "$store$_"
    return root / game / str(run) / "replay_logs" / f"{prefix}{field}_ckpt.{checkpoint}.gz"


def write_dqn_replay(root, fields, **place):
    for field, array in fields.items():
        write_gzip(dqn_file(root, field, **place), npy_bytes(array))


def write_authors(root, fields, game="Breakout", run=1, checkpoint=1):
    for field, array in fields.items():
        write_gzip(root / game / f"{field}_{run}_{checkpoint}.gz", npy_bytes(array))


def varint(value):
    value &= 2**64 - 1
    groups = [(value >> shift) & 0x7F for shift in range(0, max(1, value.bit_length()), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def nested(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def example_bytes(features):
    entries = []
    for name, values in features.items():
        if isinstance(values, list):
            feature = nested(1, b"".join(nested(1, value) for value in values))
        elif values.dtype.kind == "f":
            feature = nested(2, nested(1, struct.pack(f"<{len(values)}f", *values)))
        else:
            feature = nested(3, nested(1, b"".join(varint(int(value)) for value in values)))
        entries.append(nested(1, nested(1, name.encode()) + nested(2, feature)))
    return nested(1, b"".join(entries))


def png(frame):
    content = io.BytesIO()
    Image.fromarray(frame).save(content, "png")
    return content.getvalue()


def episode_features(episode, number=0, checkpoint=1, ended=True):
    discounts = np.ones(len(episode.actions), np.float32)
    discounts[-1] = not ended
    return {
        "observations": [png(frame) for frame in episode.frames],
        "actions": episode.actions,
        "clipped_rewards": episode.rewards,
        "unclipped_rewards": episode.rewards,
        "discounts": discounts,
        "episode_idx": np.array([number]),
        "checkpoint_idx": np.array([checkpoint]),
    }


def records_bytes(records):
    content = io.BytesIO()
    for record in records:
        RecordWriter(content).write(record)  # TensorBoard's files are TFRecords too
    return content.getvalue()


def shard_file(root, game="Breakout", run=1, checkpoint=1):
    return root / game / f"run_{run}-{checkpoint:05d}-of-00050"


def write_shard(root, features, **place):
    return write_gzip(shard_file(root, **place), records_bytes(map(example_bytes, features)))


def write_rl_unplugged(root, episodes, **place):
    checkpoint = place.get("checkpoint", 1)
    return write_shard(root, [episode_features(e, number, checkpoint) for number, e in enumerate(episodes)], **place)
