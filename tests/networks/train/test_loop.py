import numpy as np
import pytest
import torch
from torch.nn import functional as F

import nbhelpers as nb
from nbhelpers.model.task import Task
from nbhelpers.networks.network import Network
from nbhelpers.networks.train import loop
from nbhelpers.networks.train.batches import Examples
from nbhelpers.networks.train.machine import init_device

SITE = ["lung", None, "colon", "skin", "lung", None]
CODES = [["Q1", "Q3"], ["Q2"], None, [], ["Q1", "Q2", "Q5"], None]


def gradient(network):
    return {name: p.grad for name, p in network.named_parameters()}


@pytest.mark.parametrize("model", ["bert-max-pool", "bert-multilabel-attention", "cnn", "hisan-ml"])
@pytest.mark.parametrize(("budget", "checkpointing"), [(1, False), (250, False), (10**6, False), (250, True)])
def test_any_budget_gives_the_gradient_of_one_big_batch(build_network, model, budget, checkpointing):
    rng = np.random.default_rng(0)
    documents = [rng.integers(5, 90, length) for length in (150, 3, 70, 0, 64, 20)]

    whole, reader, _, tasks = build_network(model)
    site, codes = whole.train()(reader.collate(documents))
    # A missing label adds nothing: each task is a mean over its 4 labelled documents.
    classes = torch.tensor([tasks[0].labels.index(label) for label in SITE if label])
    sets = torch.tensor([[float(c in each) for c in tasks[1].labels] for each in CODES if each is not None])
    wanted = F.cross_entropy(site[[0, 2, 3, 4]], classes, reduction="sum")
    wanted += F.binary_cross_entropy_with_logits(codes[[0, 1, 3, 4]], sets, reduction="sum")
    (wanted / 4).backward()

    machine = {"tokens_per_pass": budget, "activation_checkpointing": checkpointing, "device": "cpu"}
    network, *_ = build_network(model, **machine)
    loop.make_optimizer(network)
    if network.encoder:
        assert network.encoder.is_activation_checkpointing == network.body.stock == checkpointing
    examples, scaler = Examples(documents, tasks, [SITE, CODES]), torch.GradScaler("cpu", enabled=False)
    loss = loop.accumulate_gradient(network.train(), reader, examples, [*range(6)], scaler, budget)
    torch.testing.assert_close(loss, wanted / 4)
    torch.testing.assert_close(gradient(network), gradient(whole), atol=1e-5, rtol=1e-4)


def test_an_epoch_holds_each_labelled_document_once(build_network):
    examples = Examples([np.ones(3)] * 6, build_network("cnn")[3], [SITE, CODES])
    first, second = (examples.batches(2, [0, epoch]) for epoch in (0, 1))
    assert sorted(row for batch in first for row in batch) == [0, 1, 2, 3, 4]
    assert first != second


def test_the_best_epoch_is_kept_and_patience_ends_training(tiny_study, monkeypatch):
    scores = iter([0.1, 0.5, 0.5, 0.3, 0.1, 0.2])
    monkeypatch.setattr(loop, "val_score", lambda *_: next(scores))
    monkeypatch.setattr(loop, "val_loss", lambda *_: 1.0)
    stopped, two_epochs = (tiny_study.train("cnn", epochs=epochs, patience=2) for epochs in (9, 2))
    assert stopped.history["val_score"].tolist() == [0.1, 0.5, 0.5, 0.3]
    assert stopped.probabilities("site").equals(two_epochs.probabilities("site"))
    monkeypatch.undo()
    assert not stopped.probabilities("site").equals(tiny_study.train("cnn").probabilities("site"))


def test_a_falling_val_loss_carries_training_over_a_plateau(tiny_study, monkeypatch):
    monkeypatch.setattr(loop, "val_score", lambda *_: 0.9)
    losses = iter([5, 4, 3, 2, 3, 3, 5, 4, 3, 2])  # six epochs, then four
    monkeypatch.setattr(loop, "val_loss", lambda *_: next(losses))
    stopped, four_epochs = (tiny_study.train("cnn", epochs=epochs, patience=2) for epochs in (9, 4))
    assert len(stopped.history) == 6
    assert stopped.probabilities("site").equals(four_epochs.probabilities("site"))


def test_the_val_loss_is_the_cross_entropy_of_the_labelled_documents(build_network):
    tasks, rng = build_network("cnn")[3], np.random.default_rng(0)
    logits = [rng.normal(size=(6, 5)).astype("float32") for _ in tasks]
    examples = Examples([np.ones(3)] * 6, tasks, [SITE, CODES])
    wanted = examples.loss(list(map(torch.from_numpy, logits)), examples.targets([*range(6)])) / 6
    assert loop.val_loss(tasks, logits, [SITE, CODES]) == pytest.approx(wanted.item(), abs=1e-5)


def test_with_balanced_weights_an_epoch_that_ignores_a_rare_class_scores_half():
    task, truth = Task("stage", False, ["N0", "N3"]), ["N0"] * 9 + ["N3"]
    scores = [loop.val_score([task], [np.tile([1.0, 0], (10, 1))], [truth], each) for each in (False, True)]
    assert scores == pytest.approx([0.9, 0.5])


def test_a_process_without_a_document_takes_its_step_in_float16():
    network = torch.nn.Linear(1, 1, bias=False)
    before = network.weight.item()
    network.weight.grad = torch.ones(1, 1)  # as if summed from the other processes
    schedule = loop.make_schedule("constant", torch.optim.Adam(network.parameters()), 1, 0)
    loop.take_step(network, schedule, torch.GradScaler("cpu"), 1.0)
    assert network.weight.item() < before


@pytest.mark.parametrize("done", [0, 5])
def test_the_linear_schedule_warms_up_then_falls_from_wherever_it_resumes(done):
    adam, rates = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=2), {}
    schedule = loop.make_schedule("linear", adam, 100, done)
    for step in range(done, 100):
        rates[step] = adam.param_groups[0]["lr"] / 2
        loop.take_step(torch.nn.Linear(1, 1), schedule, torch.GradScaler("cpu", enabled=False), 0)
    assert [rates[step] for step in (5, 62, 99)] == pytest.approx([1, 38 / 95, 1 / 95])
    assert done or rates[0] == pytest.approx(1 / 6)


def test_float16_as_on_an_older_gpu_learns_too(tiny_study, monkeypatch):
    options = {"epochs": 6, "dropout": 0, "max_gradient_norm": 1, "batch_size": 2, "learning_rate": 0.01}
    exact = tiny_study.train("cnn", precision="float32", **options).history["loss"]
    for module in ("train.loop", "precision"):
        monkeypatch.setattr(f"nbhelpers.networks.{module}.half_precision", lambda *_: torch.float16)
    half = tiny_study.train("cnn", patience=6, **options).history["loss"]
    assert half.iloc[-1] < 0.7 * half.iloc[0] and half.iloc[0] != exact.iloc[0]


def test_divergence_names_the_learning_rate(tiny_study):
    with pytest.raises(nb.InputError, match="Lower the learning_rate"):
        tiny_study.train("cnn", learning_rate=1e30, epochs=3)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("MPS backend out of memory")]
)
def test_running_out_of_memory_names_the_setting(tiny_study, monkeypatch, error):
    def fail(*_):
        raise error

    model = nb.load_model(tiny_study.train("cnn").path, tokens_per_pass=99)
    monkeypatch.setattr(Network, "forward", fail)
    for call in (lambda: tiny_study.train("hisan", tokens_per_pass=99), lambda: model.predict("lung")):
        with pytest.raises(nb.InputError, match="even with one document at a time"):
            call()


def test_a_pass_is_halved_until_it_fits_and_the_result_is_the_same(
    tiny_study, make_study, tmp_path, monkeypatch, capsys
):
    def small_card(network, batch):
        if len(batch.sizes) * max(batch.sizes) > 200:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(network, batch)

    # Steps far below Adam's epsilon are proportional to the gradient, so rounding noise stays small.
    request = {"dropout": 0, "precision": "float32", "max_gradient_norm": 1e-9, "learning_rate": 1}
    roomy, forward = make_study(tmp_path / "roomy").train("cnn", **request), Network.forward
    monkeypatch.setattr(Network, "forward", small_card)
    cramped = tiny_study.train("cnn", **request)
    assert "Out of memory with 8,192 tokens a pass; going on with 128" in capsys.readouterr().out
    np.testing.assert_allclose(cramped.probabilities("site"), roomy.probabilities("site"), atol=1e-5)


def test_weight_decay_shrinks_matrices_and_spares_biases(build_network):
    network, *_ = build_network("bert-first", weight_decay=0.5, learning_rate=0.1)
    before = {name: weights.detach().clone() for name, weights in network.named_parameters()}
    for weights in network.parameters():
        weights.grad = torch.zeros_like(weights)
    loop.make_optimizer(network).step()
    for name, weights in network.named_parameters():
        spared = name.endswith("bias") or "LayerNorm" in name
        torch.testing.assert_close(weights, before[name] if spared else 0.95 * before[name])


def test_only_a_lack_of_memory_is_blamed_on_memory(tiny_study, monkeypatch):
    monkeypatch.setattr(Network, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(nb.InputError, match="ran out of memory"):
        tiny_study.train("cnn")
    monkeypatch.setattr(Network, "forward", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        tiny_study.train("cnn")


def test_more_processes_than_gpus_are_refused(build_network, monkeypatch):
    settings = build_network("cnn")[2]
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(nb.InputError, match="processes to 1"):
        init_device(settings)


def test_thousands_of_steps_log_a_few_lines(tiny_study, monkeypatch, capsys):
    clock = [0.0]

    def one_step(*_):  # a fifth of a second on the loop's clock, and none on ours
        clock[0] += 0.2
        return torch.zeros(())

    monkeypatch.setattr(loop, "accumulate_gradient", one_step)
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    tiny_study.train("cnn", tasks="side", batch_size=1, epochs=100, patience=100)
    assert clock[0] == pytest.approx(2000 * 0.2)
    logged = capsys.readouterr()
    assert 5 <= len(logged.out.splitlines()) <= 8
    assert not logged.err
