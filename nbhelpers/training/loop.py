"""The one training loop: Adam, early stopping on val, and the best epoch kept."""

import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from nbhelpers.models.neural.cpu import HAS_BFLOAT16
from nbhelpers.models.neural.network import Network, memory_advice, passes, run_network, token_budget
from nbhelpers.models.neural.readers import Reader, to_device
from nbhelpers.progress import bar, headless, log
from nbhelpers.settings import BertSettings, NeuralSettings
from nbhelpers.training.batches import Examples
from nbhelpers.training.checkpoint import load_checkpoint, save_checkpoint
from nbhelpers.training.machine import make_accelerator, shared_out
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
    accelerator = make_accelerator(settings)
    adam = _optimizer(network.to(accelerator.device), settings)
    rates = [group["lr"] for group in adam.param_groups]
    progress = load_checkpoint(checkpoint, network, adam)
    model, optimizer = accelerator.prepare(network, adam)
    budget, main = token_budget(settings, accelerator.device), accelerator.is_main_process
    if progress.step and main:
        log(f"{title}: going on from step {progress.step:,}")
    began = saved = logged = time.monotonic()

    while (epoch := len(progress.history)) < settings.epochs and progress.stale_epochs() < settings.patience:
        batches = train.batches(settings.batch_size, [seed, epoch])
        loss = torch.tensor(progress.loss, device=accelerator.device)
        started = time.monotonic() - progress.seconds
        model.train()
        with memory_advice(budget):
            for rows in bar(batches[progress.step - epoch * len(batches) :], f"{title}, epoch {epoch + 1}"):
                torch.manual_seed(_step_seed(seed, progress.step, accelerator.process_index))
                factor = _schedule(settings.schedule, progress.step, settings.epochs * len(batches))
                for group, rate in zip(adam.param_groups, rates, strict=True):
                    group["lr"] = rate * factor
                loss += accumulate_gradient(accelerator, model, reader, train, rows, settings)
                if settings.max_gradient_norm:
                    accelerator.clip_grad_norm_(model.parameters(), settings.max_gradient_norm)
                optimizer.step()
                optimizer.zero_grad()
                progress.step += 1
                if main and time.monotonic() - saved > CHECKPOINT_SECONDS:
                    progress.loss, progress.seconds = loss.item(), time.monotonic() - started
                    save_checkpoint(checkpoint, network, adam, progress)
                    saved = time.monotonic()
            logits = shared_out(partial(run_network, network, reader, budget=budget), val.documents)
        score = val_score(val.tasks, logits, val.truths)
        mean_loss = accelerator.reduce(loss, "mean").item() / len(batches)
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
    accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    network.load_state_dict(progress.best)
    network.cpu().eval()
    return progress.history


def accumulate_gradient(
    accelerator: Accelerator,
    model: Any,
    reader: Reader,
    train: Examples,
    rows: list[int],
    settings: NeuralSettings,
) -> Tensor:
    """The gradient of a batch's mean loss, however many passes and processes share it -> this one's loss."""
    mine = rows[accelerator.process_index :: accelerator.num_processes]
    # Processes average their gradients, and one without a document must still take part.
    weight = accelerator.num_processes / len(rows) if mine else 0.0
    groups = passes(reader, train.documents, mine or rows[:1], token_budget(settings, accelerator.device))
    # On a CPU only training is in half precision, so that predictions stay exact. accelerate sees to GPUs.
    half = accelerator.device.type == "cpu" and settings.precision == "auto" and HAS_BFLOAT16
    total = torch.zeros((), device=accelerator.device)
    for group in groups:
        inputs = reader.collate([train.documents[row] for row in group]), train.targets(group)
        batch, targets = to_device(inputs, accelerator.device)
        with nullcontext() if group is groups[-1] else accelerator.no_sync(model):
            with torch.autocast("cpu", torch.bfloat16, enabled=half):
                logits = model(batch)
            loss = train.loss(logits, targets) * weight
            accelerator.backward(loss)
        total += loss.detach()
    return total


def _optimizer(network: Network, settings: NeuralSettings) -> torch.optim.Adam:
    if settings.activation_checkpointing and isinstance(settings, BertSettings):
        network.encoder.activation_checkpointing_enable()
        network.body.stock = True
    groups = [
        {"params": [p for p in network.body.parameters() if p.requires_grad], "lr": settings.learning_rate},
        {"params": network.heads.parameters(), "lr": settings.head_learning_rate or settings.learning_rate},
    ]
    return torch.optim.Adam(groups, betas=(0.9, settings.adam_beta2), fused=True)


def _schedule(name: str, step: int, steps: int) -> float:
    if name == "constant":
        return 1.0
    return min((step + 1) / (_WARM_UP * steps), (steps - step) / ((1 - _WARM_UP) * steps), 1.0)


def _step_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
