"""Continued masked-language pretraining of an encoder, on the training reports alone."""

import math
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import GradScaler, Tensor
from torch.nn import functional as F
from transformers import DataCollatorForLanguageModeling

from nbhelpers.errors import InputError
from nbhelpers.models import hub
from nbhelpers.models.neural import stock
from nbhelpers.models.neural.encoder import load_masked_model, quiet
from nbhelpers.models.neural.network import choose_device
from nbhelpers.models.neural.readers import PieceReader
from nbhelpers.models.pieces import load_tokenizer
from nbhelpers.progress import bar, headless, log
from nbhelpers.settings import BertSettings
from nbhelpers.storage import digest, read_record, staged, write_record
from nbhelpers.training import loop
from nbhelpers.training.checkpoint import load_checkpoint, save_checkpoint
from nbhelpers.training.machine import autocast, half_precision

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
    with FileLock(checkpoint.with_suffix(".lock")):
        with suppress(InputError):  # missing or damaged, it is made again
            if (record := read_record(folder / _RECORD)).get("contents") == hub.fingerprint(str(folder)):
                return str(folder), record["seconds"]
        opening, closing = reader.wrappers
        windows = [
            np.r_[opening, ids[start : start + reader.size], closing]
            for ids in train
            for start in range(0, len(ids), reader.size)
        ]
        torch.manual_seed(0)
        model = load_masked_model(settings.encoder, settings.dropout, settings.attention_dropout)
        outcome = _train(model, windows, settings, recipe["rate"], checkpoint)
        shutil.rmtree(folder, ignore_errors=True)
        with staged(folder) as draft, quiet():
            hub.copy_without_weights(settings.encoder, draft)
            model.cpu().save_pretrained(draft)
            about = {"encoder": Path(settings.encoder).name, "contents": hub.fingerprint(str(draft))}
            write_record(draft / _RECORD, about | recipe | outcome)
        checkpoint.unlink(missing_ok=True)
    log(f"Pretrained on {len(train):,} training documents in {outcome['seconds']:,.0f} s: encoders/{name}")
    return str(folder), outcome["seconds"]


def _train(
    model: Any, windows: list[np.ndarray], settings: BertSettings, rate: float, checkpoint: Path
) -> dict[str, Any]:
    """-> each step's loss, and the seconds."""
    tokenizer, device = load_tokenizer(settings.encoder), choose_device(settings)
    if tokenizer.mask_token is None or not windows:
        raise InputError("Pretraining needs text, and an encoder with a [MASK]. Set pretrain_epochs=0.")
    hide = DataCollatorForLanguageModeling(tokenizer)  # BERT's rule: 15% of the pieces, 80/10/10
    dice, size = np.random.default_rng(0), max(_STEP_PIECES // max(map(len, windows)), 1)
    order = np.concatenate(
        [dice.permutation(len(windows)) for _ in range(math.ceil(settings.pretrain_epochs))]
    )
    steps = math.ceil(settings.pretrain_epochs * len(windows) / size)
    if settings.activation_checkpointing:
        model.activation_checkpointing_enable()
    adam = torch.optim.Adam(model.to(device).train().parameters(), rate, betas=(0.9, 0.98), fused=True)
    progress = load_checkpoint(checkpoint, model, adam)
    schedule = loop.make_schedule("linear", adam, steps, progress.step)
    scaler = GradScaler(device.type, enabled=half_precision(settings, device) == torch.float16)
    saved = time.monotonic()
    started = saved - progress.seconds
    for step in bar(range(progress.step, steps), "Pretraining"):
        torch.manual_seed(step)
        batch = hide([{"input_ids": windows[row].tolist()} for row in order[step * size :][:size]])
        with autocast(settings, device):
            loss = _loss(model, batch.to(device))
        if not loss.isfinite():
            raise InputError("Pretraining diverged. Lower the pretrain_learning_rate.")
        scaler.scale(loss).backward()
        loop.take_step(schedule, scaler, 1.0)
        progress.history.append({"loss": round(loss.item(), 4)})
        progress.step, progress.seconds = step + 1, time.monotonic() - started
        if time.monotonic() - saved > loop.CHECKPOINT_SECONDS:
            save_checkpoint(checkpoint, model, adam, progress)
            saved = time.monotonic()
            if headless():
                log(f"Pretraining: step {progress.step:,} of {steps:,}")
    return {"seconds": progress.seconds, "losses": [each["loss"] for each in progress.history]}


def _loss(model: Any, batch: Any) -> Tensor:
    hidden = batch["labels"] >= 0
    # Scoring the whole vocabulary costs more than a small encoder does, so only the hidden places are scored.
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][hidden]):
        logits = stock.call(model, batch["input_ids"], attention_mask=batch["attention_mask"]).logits
    return F.cross_entropy(logits.float(), batch["labels"][hidden], reduction="sum") / max(len(logits), 1)
