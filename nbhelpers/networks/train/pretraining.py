"""Continued masked-language pretraining of an encoder, on the training reports alone."""

import math
import shutil
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import GradScaler, Tensor
from torch.nn import functional as F
from transformers import DataCollatorForLanguageModeling

from nbhelpers.errors import InputError
from nbhelpers.model import hub
from nbhelpers.model.pieces import load_tokenizer
from nbhelpers.networks import stock
from nbhelpers.networks.device import PassBudget
from nbhelpers.networks.encoder import load_masked_model, quiet
from nbhelpers.networks.precision import autocast, half_precision
from nbhelpers.networks.readers import PieceReader
from nbhelpers.networks.train import loop
from nbhelpers.networks.train.checkpoint import load_checkpoint, save_checkpoint
from nbhelpers.networks.train.machine import all_gather, broadcast_weights, init_device, rank_and_size
from nbhelpers.progress import bar, headless, log
from nbhelpers.settings import BertSettings
from nbhelpers.storage import digest, locked, read_record, staged, write_record

_STEP_PIECES = 4096
_RECORD = "pretraining.json"


def pretrained(
    study: Path, settings: BertSettings, reader: PieceReader, train: Sequence[np.ndarray], key: list[Any]
) -> tuple[str, float]:
    """-> the encoder's folder, made once for every model, task and seed, and the seconds that it took.

    `key` stands for the token ids in `train`.
    """
    recipe = settings.model_dump(include={"pretrain_epochs", "dropout", "attention_dropout"})
    recipe |= {"rate": settings.pretrain_learning_rate or settings.learning_rate, "window": reader.size}
    name = f"pretrained-{digest([hub.fingerprint(settings.encoder), key, recipe])[:10]}"
    folder, checkpoint = study / "encoders" / name, study / "work" / f"{name}.safetensors"
    init_device(settings)
    main = rank_and_size()[0] == 0
    with locked(checkpoint.with_suffix(".lock")) if main else nullcontext():
        if (seconds := all_gather(_seconds_if_made(folder) if main else None)[0]) is not None:
            return str(folder), seconds
        opening, closing = reader.wrappers
        windows = [
            np.r_[opening, ids[start : start + reader.size], closing]
            for ids in train
            for start in range(0, len(ids), reader.size)
        ]
        torch.manual_seed(0)
        model = load_masked_model(settings.encoder, settings.dropout, settings.attention_dropout)
        outcome = _train(model, windows, settings, recipe["rate"], checkpoint)
        if main:
            shutil.rmtree(folder, ignore_errors=True)
            with staged(folder) as draft, quiet():
                load_tokenizer(settings.encoder).save_pretrained(draft)
                model.cpu().save_pretrained(draft)
                about = {"encoder": Path(settings.encoder).name, "contents": hub.fingerprint(str(draft))}
                write_record(draft / _RECORD, about | recipe | outcome)
            checkpoint.unlink(missing_ok=True)
            took = f"{outcome['seconds']:,.0f} s"
            log(f"Pretrained on {len(train):,} training documents in {took}: encoders/{name}")
    return str(folder), all_gather(outcome["seconds"])[0]  # the others wait here until the folder is whole


def _seconds_if_made(folder: Path) -> float | None:
    with suppress(InputError):  # missing or damaged, it is made again
        if (record := read_record(folder / _RECORD)).get("contents") == hub.fingerprint(str(folder)):
            return record["seconds"]
    return None


def _train(
    model: Any, windows: list[np.ndarray], settings: BertSettings, rate: float, checkpoint: Path
) -> dict[str, Any]:
    """-> each step's loss, and the seconds."""
    tokenizer = load_tokenizer(settings.encoder)
    device = init_device(settings)
    if tokenizer.mask_token is None or not windows:
        raise InputError("Pretraining needs text, and an encoder with a [MASK]. Set pretrain_epochs=0.")
    hide = DataCollatorForLanguageModeling(tokenizer)  # BERT's rule: 15% of the pieces, 80/10/10
    rng = np.random.default_rng(0)
    size = max(_STEP_PIECES // max(map(len, windows)), 1)
    order = np.concatenate(
        [rng.permutation(len(windows)) for _ in range(math.ceil(settings.pretrain_epochs))]
    )
    steps = math.ceil(settings.pretrain_epochs * len(windows) / size)
    if settings.activation_checkpointing:
        model.activation_checkpointing_enable()
    adam = torch.optim.Adam(model.to(device).train().parameters(), rate, betas=(0.9, 0.98), fused=True)
    broadcast_weights(model)
    progress = load_checkpoint(checkpoint, model, adam)
    schedule = loop.make_schedule("linear", adam, steps, progress.step)
    scaler = GradScaler(device.type, enabled=half_precision(settings, device) == torch.float16)
    budget = PassBudget(settings.tokens_per_pass or 2 * _STEP_PIECES)
    main = rank_and_size()[0] == 0
    saved = time.monotonic()
    started = saved - progress.seconds
    for step in bar(range(progress.step, steps), "Pretraining"):
        torch.manual_seed(step)
        batch = hide([{"input_ids": windows[row].tolist()} for row in order[step * size :][:size]])
        loss = sum(all_gather(budget.run(partial(_accumulate_gradient, model, batch, settings, scaler))))
        if not math.isfinite(loss):
            raise InputError("Pretraining diverged. Lower the pretrain_learning_rate.")
        loop.take_step(model, schedule, scaler, max_norm=1.0)
        progress.history.append({"loss": round(loss, 4)})
        progress.step, progress.seconds = step + 1, time.monotonic() - started
        if main and time.monotonic() - saved > loop.CHECKPOINT_SECONDS:
            save_checkpoint(checkpoint, model, adam, progress)
            saved = time.monotonic()
            if headless():
                log(f"Pretraining: step {progress.step:,} of {steps:,}")
    return {"seconds": progress.seconds, "losses": [each["loss"] for each in progress.history]}


def _accumulate_gradient(
    model: Any, batch: Any, settings: BertSettings, scaler: GradScaler, budget: int
) -> float:
    """This process's share of the mean loss on the hidden pieces, and of its gradient."""
    rank, processes = rank_and_size()
    windows, width = batch["input_ids"].shape
    mine = list(range(rank, windows, processes))
    size = max(budget // width, 1)
    hidden = max(int((batch["labels"] >= 0).sum()), 1)
    total = 0.0
    model.zero_grad()
    for start in range(0, len(mine), size):
        part = {name: rows[mine[start : start + size]].to(model.device) for name, rows in batch.items()}
        with autocast(settings, model.device):
            loss = _loss(model, part) / hidden
        scaler.scale(loss).backward()
        total += loss.item()
    return total


def _loss(model: Any, batch: Any) -> Tensor:
    """Summed over the hidden pieces."""
    hidden = batch["labels"] >= 0
    # Scoring the whole vocabulary costs more than a small encoder does, so only the hidden places are scored.
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][hidden]):
        logits = stock.call(model, batch["input_ids"], attention_mask=batch["attention_mask"]).logits
    return F.cross_entropy(logits.float(), batch["labels"][hidden], reduction="sum")
