"""A scenario for continuous actions: a linear map from the features to the demonstrator's actions.

Copied into the package, it needs type annotations.
"""

from atari_pb.scenarios.base import Cost, Scenario
from atari_pb.specs.fields import Count, Section
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.task import Box


class Regression(Section):
    steps: Count = 150
    """How many steps of gradient descent it takes, each on all the demonstrations."""


class RegressionSpec(RunSpec):
    step = "regression"
    training: Regression
    data: str


class Regress(Scenario):
    label, section, spec = "Regression", Regression, RegressionSpec
    actions, needs_demonstrations = (Box,), True
    curve_axes, curve_is_score = ("Updates", "Squared error"), False

    def cost(self, spec, rows):
        steps = spec.training.steps
        return Cost(forward=rows, backward=rows * steps if spec.trains_backbone else 0, updates=steps)

    def head(self, spec, shape, actions):
        import math

        from torch import nn

        from atari_pb.scenarios.networks import Head

        class Linear(nn.Sequential, Head):
            def act(self, features, rng):
                return self(features).clamp(-1, 1).cpu().numpy()

        head = Linear(nn.Flatten(), nn.Linear(math.prod(shape), actions.shape[0]))
        return head.apply(lambda layer: [weight.data.zero_() for weight in layer.parameters()])

    def trainer(self, spec, backbone, slices, workspace):
        import numpy as np
        import torch

        from atari_pb.data.windows import Window, WindowSampler
        from atari_pb.scenarios.loop import Trainer
        from atari_pb.scenarios.policy_file import new_head
        from atari_pb.suites import TASKS
        from atari_pb.training.resume import State

        sampler, hardware = WindowSampler(slices, Window(actions=1), TASKS[spec.emulator.game]), workspace.hardware
        windows, head = sampler.gather(np.arange(len(sampler))), new_head(spec, backbone)
        network = hardware.to_device(torch.nn.Sequential(backbone, head)).eval()
        stacks = torch.from_numpy(windows.frames).to(hardware.device).flatten(1, -3) / 255
        actions, features = torch.from_numpy(windows.actions[:, 0]).to(hardware.device), backbone(stacks).detach()
        trained, inputs = (network, stacks) if spec.trains_backbone else (head, features)
        descent = torch.optim.SGD(trained.parameters(), lr=0.9 / features.square().flatten(1).sum(1).mean().item())

        class Descending(Trainer):
            def step(self):
                loss = (trained(inputs) - actions).square().mean()
                descent.zero_grad()
                loss.backward()
                descent.step()
                self.done += 1
                self.curve.append((self.done, loss.item()))
                return {"loss": loss.item()}

            def state(self):
                return State(trained.state_dict(), {})

            def restore(self, state):
                trained.load_state_dict(state.tensors)

            def networks(self):
                return backbone, head

        return Descending(spec.training, spec.training.steps, spec.seed)


REGRESSION = Regress()
