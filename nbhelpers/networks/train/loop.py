"""The one training loop: Adam, early stopping on val, and the best epoch kept."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import GradScaler, Tensor, nn
from transformers import get_constant_schedule, get_linear_schedule_with_warmup

from nbhelpers.model.validation import val_loss, val_score
from nbhelpers.networks.network import Network, pass_budget, passes, run_network
from nbhelpers.networks.precision import autocast, half_precision
from nbhelpers.networks.readers import Reader, to_device
from nbhelpers.networks.train import machine
from nbhelpers.networks.train.batches import Examples
from nbhelpers.networks.train.checkpoint import load_checkpoint, save_checkpoint
from nbhelpers.progress import bar, headless, log

CHECKPOINT_SECONDS = 180.0
_LOG_SECONDS = 60.0
_WARM_UP = 0.06


def train_network(
    network: Network, reader: Reader, train: Examples, val: Examples, seed: int, checkpoint: Path, title: str
) -> list[dict[str, float]]:
    """Leave the best epoch's weights in `network`, and return each epoch's losses, score and seconds."""
    settings = network.settings
    device = machine.init_device(settings)
    rank = machine.rank_and_size()[0]
    adam = make_optimizer(network.to(device))
    machine.broadcast_weights(network)
    progress = load_checkpoint(checkpoint, network, adam)
    steps = settings.epochs * len(train.batches(settings.batch_size, [seed]))
    schedule = make_schedule(settings.schedule, adam, steps, progress.step)
    scaler = GradScaler(device.type, enabled=half_precision(settings, device) == torch.float16)
    budget = pass_budget(network, device)
    main = rank == 0
    if progress.step and main:
        log(f"{title}: going on from step {progress.step:,}")

    def predict(documents: Sequence[np.ndarray]) -> list[np.ndarray]:
        return budget.run(partial(run_network, network, reader, documents))

    began = saved = logged = time.monotonic()

    while (epoch := len(progress.history)) < settings.epochs and progress.stale_epochs() < settings.patience:
        batches = train.batches(settings.batch_size, [seed, epoch])
        loss = torch.tensor(progress.loss, device=device)
        started = time.monotonic() - progress.seconds
        network.train()
        left = batches[progress.step - epoch * len(batches) :]
        for rows in bar(left, f"{title}, epoch {epoch + 1} of {settings.epochs}"):
            torch.manual_seed(step_seed(seed, progress.step, rank))
            loss += budget.run(partial(accumulate_gradient, network, reader, train, rows, scaler))
            take_step(network, schedule, scaler, settings.max_gradient_norm)
            progress.step += 1
            if main and time.monotonic() - saved > CHECKPOINT_SECONDS:
                progress.loss = loss.item()
                progress.seconds = time.monotonic() - started
                save_checkpoint(checkpoint, network, adam, progress)
                saved = time.monotonic()
        with autocast(settings, device) if device.type == "cuda" else nullcontext():
            logits = machine.predict_distributed(predict, val.documents)
        score = val_score(val.tasks, logits, val.truths, val.balanced)
        mean_loss = sum(machine.all_gather(loss.item())) / len(batches)
        on_val = {"val_score": score, "val_loss": val_loss(val.tasks, logits, val.truths)}
        seconds = time.monotonic() - started
        progress.history.append({"epoch": epoch + 1, "loss": mean_loss, **on_val, "seconds": seconds})
        progress.loss = progress.seconds = 0.0
        if progress.stale_epochs() == 0:
            progress.best = {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}
        if main and headless() and time.monotonic() - logged > _LOG_SECONDS:
            log(f"{title}: epoch {epoch + 1} of {settings.epochs}, loss {mean_loss:.3f}, val {score:.3f}")
            logged = time.monotonic()

    if main and time.monotonic() - began > CHECKPOINT_SECONDS / 10:  # other tasks' networks may follow
        save_checkpoint(checkpoint, network, adam, progress)
    network.load_state_dict(progress.best)
    network.cpu().eval()
    return progress.history


def accumulate_gradient(
    network: Network, reader: Reader, train: Examples, rows: list[int], scaler: GradScaler, budget: int
) -> Tensor:
    """This process's share of a batch's mean loss, and of its gradient, in passes of `budget` tokens."""
    rank, processes = machine.rank_and_size()
    device = next(network.parameters()).device
    network.zero_grad()
    total = torch.zeros((), device=device)
    for group in passes(reader, train.documents, rows[rank::processes], budget, on_gpu=device.type != "cpu"):
        inputs = reader.collate([train.documents[row] for row in group]), train.targets(group)
        batch, targets = to_device(inputs, device)
        with autocast(network.settings, device):
            logits = network(batch)
        loss = train.loss(logits, targets) * (1 / len(rows))
        scaler.scale(loss).backward()
        total += loss.detach()
    return total


def take_step(network: nn.Module, schedule: Any, scaler: GradScaler, max_norm: float) -> None:
    """Move the weights along all processes' gradient, clipped to `max_norm` unless that is 0."""
    adam = schedule.optimizer
    machine.sum_gradients(network)
    # A process that had no document has scaled no loss, and torch makes its scale on first use.
    scaler.scale(torch.zeros((), device=next(network.parameters()).device))
    if max_norm:
        scaler.unscale_(adam)
        nn.utils.clip_grad_norm_(network.parameters(), max_norm)
    scaler.step(adam)
    scaler.update()
    schedule.step()
    adam.zero_grad()


def make_optimizer(network: Network) -> torch.optim.AdamW:
    settings = network.settings
    if settings.activation_checkpointing and network.body.depth:
        network.encoder.activation_checkpointing_enable()
        network.body.stock = True
    head_rate = settings.head_learning_rate or settings.learning_rate
    groups = []
    for part, rate in [(network.body, settings.learning_rate), (network.heads, head_rate)]:
        weights = [each for each in part.parameters() if each.requires_grad]
        # As in BERT's own recipe, biases and normalisation gains do not decay.
        matrices, vectors = [w for w in weights if w.ndim > 1], [w for w in weights if w.ndim <= 1]
        groups.append({"params": matrices, "lr": rate, "weight_decay": settings.weight_decay})
        groups.append({"params": vectors, "lr": rate, "weight_decay": 0.0})
    return torch.optim.AdamW(groups, betas=(0.9, settings.adam_beta2), fused=True)


def make_schedule(name: str, adam: torch.optim.Adam, steps: int, done: int) -> Any:
    for group in adam.param_groups:
        group["initial_lr"] = group["lr"]  # torch asks for this of a schedule that starts part way
    if name == "constant":
        return get_constant_schedule(adam, done)
    # One step ahead, since its step 0 has a rate of zero.
    return get_linear_schedule_with_warmup(adam, math.ceil(_WARM_UP * steps), steps + 1, done)


def step_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
