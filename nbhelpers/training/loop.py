"""The one training loop: Adam, early stopping on val, and the best epoch kept."""

import math
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import GradScaler, Tensor
from torch.nn.parallel import DistributedDataParallel
from transformers import get_constant_schedule, get_linear_schedule_with_warmup

from nbhelpers.models.neural.network import Network, memory_advice, passes, run_network, token_budget
from nbhelpers.models.neural.readers import Reader, to_device
from nbhelpers.progress import bar, headless, log
from nbhelpers.settings import NeuralSettings
from nbhelpers.training.batches import Examples
from nbhelpers.training.checkpoint import load_checkpoint, save_checkpoint
from nbhelpers.training.machine import autocast, gathered, half_precision, join, place, shared_out
from nbhelpers.training.validation import val_score

CHECKPOINT_SECONDS = 180.0
_LOG_SECONDS = 60.0
_WARM_UP = 0.06


def train_network(
    network: Network,
    reader: Reader,
    train: Examples,
    val: Examples,
    settings: NeuralSettings,
    *,
    seed: int,
    checkpoint: Path,
    title: str,
) -> list[dict[str, float]]:
    """Leave the best epoch's weights in `network`, and return each epoch's loss, val score and seconds."""
    device = join(settings)
    rank, processes = place()
    adam = _optimizer(network.to(device), settings)
    progress = load_checkpoint(checkpoint, network, adam)
    steps = settings.epochs * len(train.batches(settings.batch_size, [seed]))
    schedule = make_schedule(settings.schedule, adam, steps, progress.step)
    scaler = GradScaler(device.type, enabled=half_precision(settings, device) == torch.float16)
    model = DistributedDataParallel(network) if processes > 1 else network
    budget, main = token_budget(settings, device), rank == 0
    if progress.step and main:
        log(f"{title}: going on from step {progress.step:,}")
    began = saved = logged = time.monotonic()

    while (epoch := len(progress.history)) < settings.epochs and progress.stale_epochs() < settings.patience:
        batches = train.batches(settings.batch_size, [seed, epoch])
        loss = torch.tensor(progress.loss, device=device)
        started = time.monotonic() - progress.seconds
        model.train()
        with memory_advice(budget):
            left = batches[progress.step - epoch * len(batches) :]
            for rows in bar(left, f"{title}, epoch {epoch + 1} of {settings.epochs}"):
                torch.manual_seed(step_seed(seed, progress.step, rank))
                loss += accumulate_gradient(model, reader, train, rows, settings, scaler)
                take_step(schedule, scaler, settings.max_gradient_norm)
                progress.step += 1
                if main and time.monotonic() - saved > CHECKPOINT_SECONDS:
                    progress.loss, progress.seconds = loss.item(), time.monotonic() - started
                    save_checkpoint(checkpoint, network, adam, progress)
                    saved = time.monotonic()
            with autocast(settings, device) if device.type == "cuda" else nullcontext():
                logits = shared_out(partial(run_network, network, reader, budget=budget), val.documents)
        score = val_score(val.tasks, logits, val.truths)
        mean_loss = sum(gathered(loss.item())) / processes / len(batches)
        seconds = time.monotonic() - started
        progress.history.append(
            {"epoch": epoch + 1, "loss": mean_loss, "val_score": score, "seconds": seconds}
        )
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
    model: Any, reader: Reader, train: Examples, rows: list[int], settings: NeuralSettings, scaler: GradScaler
) -> Tensor:
    """The gradient of a batch's mean loss, however many passes and processes share it -> this one's loss."""
    (rank, processes), device = place(), next(model.parameters()).device
    mine = rows[rank::processes]
    # Processes average their gradients, and one without a document must still take part.
    weight = processes / len(rows) if mine else 0.0
    groups = passes(reader, train.documents, mine or rows[:1], token_budget(settings, device))
    total = torch.zeros((), device=device)
    for group in groups:
        inputs = reader.collate([train.documents[row] for row in group]), train.targets(group)
        batch, targets = to_device(inputs, device)
        with model.no_sync() if processes > 1 and group is not groups[-1] else nullcontext():
            with autocast(settings, device):
                logits = model(batch)
            loss = train.loss(logits, targets) * weight
            scaler.scale(loss).backward()
        total += loss.detach()
    return total


def take_step(schedule: Any, scaler: GradScaler, longest: float) -> None:
    """Move the weights along their gradient, clipped to the length `longest` unless that is 0."""
    adam = schedule.optimizer
    if longest:
        scaler.unscale_(adam)
        torch.nn.utils.clip_grad_norm_([p for group in adam.param_groups for p in group["params"]], longest)
    scaler.step(adam)
    scaler.update()
    schedule.step()
    adam.zero_grad()


def _optimizer(network: Network, settings: NeuralSettings) -> torch.optim.Adam:
    if settings.activation_checkpointing and network.body.depth:
        network.encoder.activation_checkpointing_enable()
        network.body.stock = True
    groups = [
        {"params": [p for p in network.body.parameters() if p.requires_grad], "lr": settings.learning_rate},
        {"params": network.heads.parameters(), "lr": settings.head_learning_rate or settings.learning_rate},
    ]
    return torch.optim.Adam(groups, betas=(0.9, settings.adam_beta2), fused=True)


def make_schedule(name: str, adam: torch.optim.Adam, steps: int, done: int) -> Any:
    for group in adam.param_groups:
        group["initial_lr"] = group["lr"]  # torch asks for this of a schedule that starts part way
    if name == "constant":
        return get_constant_schedule(adam, done)
    # One step ahead, since its step 0 has a rate of zero.
    return get_linear_schedule_with_warmup(adam, math.ceil(_WARM_UP * steps), steps + 1, done)


def step_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
