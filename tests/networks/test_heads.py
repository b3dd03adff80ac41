"""Each head against a plain loop over its paper's equation, one unpadded document at a time."""

import math

import pytest
import torch

from nbhelpers.networks.heads import head_class

D, LENGTHS = 8, [6, 1, 3]


def weighted(scores, values):
    weights = [score.exp() for score in scores]
    return sum(weight * value for weight, value in zip(weights, values, strict=True)) / sum(weights)


def mean_pool(head, E, label):
    return sum(head.weight[label] @ e + head.bias[label] for e in E) / len(E)


def max_pool(head, E, label):
    return max(head.weight[label] @ e + head.bias[label] for e in E)


def equation_1(head, E, label):
    document = weighted([head.target @ head.key(e) / math.sqrt(D) for e in E], [head.value(e) for e in E])
    return head.weight[label] @ document + head.bias[label]


def equation_2(head, E, label):
    scores = [head.queries[label] @ head.key(e) / math.sqrt(D) for e in E]
    return head.output[0] @ weighted(scores, [head.value(e) for e in E]) + head.bias[label]


def plm_icd(head, E, label):
    scores = [head.queries.weight[label] @ (head.key.weight @ e).tanh() for e in E]
    return head.weight[label] @ weighted(scores, E) + head.bias[label]


def caml(head, E, label):
    return head.weight[label] @ weighted([head.queries.weight[label] @ e for e in E], E) + head.bias[label]


LOOPS = {
    "CamlAttention": caml,
    "MeanPool": mean_pool,
    "MaxPool": max_pool,
    "TargetAttention": equation_1,
    "LabelAttention": equation_2,
}
LOOPS["PlmIcdAttention"] = plm_icd


def random_heads(name):
    """Two tasks: label attention takes one branch for few labels and the other for many."""
    torch.manual_seed(0)
    heads = torch.nn.ModuleList(head_class(name).build(D, labels, 4, 1.0) for labels in (2, 11)).double()
    for values in heads.parameters():
        torch.nn.init.normal_(values, std=0.7)
    states = torch.randn(len(LENGTHS), max(LENGTHS), D, dtype=torch.double, requires_grad=True)
    return heads, states, torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]


def test_the_two_tasks_take_both_branches_of_label_attention():
    assert [head.few_labels for head in random_heads("LabelAttention")[0]] == [True, False]


@pytest.mark.parametrize("name", LOOPS)
def test_logits_and_gradients_equal_a_loop_over_the_equation(name):
    heads, states, mask = random_heads(name)
    found = [head(states, mask) for head in heads]
    for head, logits in zip(heads, found, strict=True):
        cells = [
            LOOPS[name](head, list(document[:length]), label)
            for document, length in zip(states, LENGTHS, strict=True)
            for label in range(len(head.bias))
        ]
        wanted = torch.stack(cells).view(len(LENGTHS), -1)
        torch.testing.assert_close(logits, wanted)
        inputs, direction = [states, *head.parameters()], torch.randn_like(wanted)
        torch.testing.assert_close(
            torch.autograd.grad(logits, inputs, direction, retain_graph=True),
            torch.autograd.grad(wanted, inputs, direction),
        )


@pytest.mark.parametrize("name", LOOPS)
def test_shares_sum_to_one_and_rebuild_the_logit(name):
    heads, states, mask = random_heads(name)
    for head in heads:
        shares = head.shares(states, mask, 1).double()
        assert not shares[~mask].any()
        torch.testing.assert_close(shares.sum(1), torch.ones(len(LENGTHS), dtype=torch.double))
        alone = torch.stack([LOOPS[name](head, [e], 1) for e in states.flatten(0, 1)]).view(mask.shape)
        torch.testing.assert_close((shares * alone).sum(1), head(states, mask)[:, 1], atol=1e-6, rtol=0)
