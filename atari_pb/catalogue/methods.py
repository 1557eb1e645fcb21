"""The built-in methods and their objectives: the paper's 15, the controls, the ATC study's, and two of neither."""

from dataclasses import dataclass
from typing import Literal

PAPER_SCENARIOS = {"offline_bc": "Offline BC", "online_rl": "Online RL"}
ATC_ARMS = {
    "ppo": "Plain PPO",
    "decoupled": "Decoupled ATC",
    "auxiliary": "Auxiliary ATC",
    "initialised": "Initial ATC",
}
CONTROL_ARMS = {"rad_sac": "RAD-SAC", "detached": "Detached ATC", "random": "Frozen random encoder"}
FIRST_PERSON_ARMS = {
    "ppo": "Plain PPO",
    "auxiliary": "Auxiliary ATC",
    "detached": "Detached ATC",
    "prioritised": "Detached ATC, prioritised",
    "doubled": "Detached ATC, doubled updates",
}
DATA_TYPES = {
    "none": "No pre-training",
    "image": "Image",
    "video": "Video",
    "demonstration": "Demonstration",
    "trajectory": "Trajectory",
    "other": "Other",
}


@dataclass(frozen=True)
class BuiltIn:
    label: str
    data_type: str
    objective: str | None = None
    """`module:Class`, or None where nothing is pre-trained."""
    control: Literal["motion", "centred", "blind"] | None = None


PAPER_METHODS = {
    "random": BuiltIn("Random", "none"),
    "e2e_resnet": BuiltIn("E2E ResNet", "none"),
    "e2e_cnn": BuiltIn("E2E CNN", "none"),
    "curl": BuiltIn("CURL", "image", "atari_pb.objectives.curl:CURL"),
    "mae": BuiltIn("MAE", "image", "atari_pb.objectives.mae:MAE"),
    "atc": BuiltIn("ATC", "video", "atari_pb.objectives.atc:ATC"),
    "siammae": BuiltIn("SiamMAE", "video", "atari_pb.objectives.siammae:SiamMAE"),
    "r3m": BuiltIn("R3M", "video", "atari_pb.objectives.r3m:R3M"),
    "bc": BuiltIn("BC", "demonstration", "atari_pb.objectives.bc:BC"),
    "spr": BuiltIn("SPR", "demonstration", "atari_pb.objectives.spr:SPR"),
    "idm": BuiltIn("IDM", "demonstration", "atari_pb.objectives.idm:IDM"),
    "spr_idm": BuiltIn("SPR+IDM", "demonstration", "atari_pb.objectives.spr_idm:SPRIDM"),
    "dt": BuiltIn("DT", "trajectory", "atari_pb.objectives.dt:DT"),
    "cql_m": BuiltIn("CQL-M", "trajectory", "atari_pb.objectives.cql_m:CQLM"),
    "cql_d": BuiltIn("CQL-D", "trajectory", "atari_pb.objectives.cql_d:CQLD"),
}
BEYOND_THE_PAPERS = {
    "acro": BuiltIn("ACRO", "demonstration", "atari_pb.objectives.acro:ACRO"),
    "episode_contrast": BuiltIn("Episode contrast", "video", "atari_pb.objectives.episode_contrast:EpisodeContrast"),
}
BUILT_IN = {
    **PAPER_METHODS,
    "blind": BuiltIn("Blind", "none", control="blind"),
    "random_motion": BuiltIn("Random+motion", "none", control="motion"),
    "random_centred": BuiltIn("Random+centring", "none", control="centred"),
    "atc_residual": BuiltIn("Residual ATC", "video", "atari_pb.objectives.atc_residual:ResidualATC"),
    "st_dim": BuiltIn("ST-DIM", "video", "atari_pb.objectives.st_dim:STDIM"),
    "vae_t": BuiltIn("VAE-T", "demonstration", "atari_pb.objectives.vae_t:TemporalVAE"),
    "inverse": BuiltIn("Inverse", "demonstration", "atari_pb.objectives.inverse:Inverse"),
    "pixel_control": BuiltIn("Pixel control", "demonstration", "atari_pb.objectives.pixel_control:PixelControl"),
    "cpc": BuiltIn("CPC", "trajectory", "atari_pb.objectives.cpc:CPC"),
    **BEYOND_THE_PAPERS,
}
NEED_DISCRETE_ACTIONS = {
    method.objective
    for name, method in BUILT_IN.items()
    if method.data_type in ("demonstration", "trajectory") and name != "vae_t"
}
