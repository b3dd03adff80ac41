"""Everything that training needs to go on after a kill, in one safetensors file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from nbhelpers.model.validation import best_epoch
from nbhelpers.storage import staged


@dataclass
class Progress:
    """No random state is here: each step seeds itself from the run's seed and its own number."""

    step: int = 0
    loss: float = 0.0  # summed over this epoch's steps so far
    seconds: float = 0.0  # likewise
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)

    def stale_epochs(self) -> int:
        return len(self.history) - 1 - best_epoch(self.history) if self.history else 0


def save_checkpoint(path: Path, network: nn.Module, optimizer: Optimizer, progress: Progress) -> None:
    tensors = {f"now/{name}": value for name, value in network.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in progress.best.items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": value for name, value in state.items()}
    numbers = {name: value for name, value in vars(progress).items() if name != "best"}
    # Copies, since safetensors refuses weights that two layers share.
    copies = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    with staged(path) as draft:
        save_file(copies, draft, {"progress": json.dumps(numbers)})


def load_checkpoint(path: Path, network: nn.Module, optimizer: Optimizer) -> Progress:
    try:
        file = safe_open(path, "pt")
    except (FileNotFoundError, SafetensorError):  # a damaged one costs only the time to train again
        return Progress()
    groups: dict[str, Any] = {"best": {}}
    with file as stored:
        numbers = json.loads(stored.metadata()["progress"])
        for key in stored.keys():  # noqa: SIM118 (not a dict)
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = stored.get_tensor(key).clone()
    network.load_state_dict(groups.pop("now"))
    best = groups.pop("best")
    optimizer.load_state_dict({**optimizer.state_dict(), "state": {int(k): v for k, v in groups.items()}})
    return Progress(**numbers, best=best)
