"""Start each label's query from its title, so that it looks for the right words before it has any example."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nbhelpers.data.cleaning import clean_text
from nbhelpers.errors import InputError
from nbhelpers.model.fit import FitJob
from nbhelpers.networks.network import CPU_TOKENS, Network, passes
from nbhelpers.networks.readers import Reader

_LEAD = 8.0  # a place that reads like the title then outweighs 3,000 ordinary ones
_SAMPLE = 20  # reports, for the key of an ordinary place

TitleIds = dict[str, dict[int, np.ndarray]]


def title_ids(job: FitJob, reader: Reader) -> TitleIds:
    """For each task, the known tokens of each label's title, by the label's number."""
    settings = job.settings
    titles = job.data.titles
    if settings.label_titles == "icd-o-3":
        from nbhelpers.files.titles import read_titles

        seer = read_titles(settings.label_titles, {task.name: task.labels for task in job.tasks})
        titles = {(task, label): title for task in seer for label, title in seer[task].items()} | titles

    def words(task: str, label: str) -> str:
        # A label in words, such as "left", is its own title. A code is not.
        title = titles.get((task, label)) or ("" if re.search(r"\d", label) else label)
        plain = re.sub(r"^e\.g\.|[,;_]", " ", title)
        return clean_text(plain, mode=settings.cleaning, text_rules=settings.text_rules)

    found = {}
    for task in job.tasks:
        each = reader.tokenize([words(task.name, label) for label in task.labels])
        known = [ids[ids != reader.unknown] for ids in each]
        found[task.name] = {number: ids for number, ids in enumerate(known) if len(ids)}
    if not any(found.values()):
        raise InputError(
            "Setting label_titles: no label has a title in words that this model knows. "
            "See study.titles, give 'icd-o-3' for tumour codes, or leave the setting off."
        )
    return found


@torch.no_grad()
def start_queries(network: Network, reader: Reader, titles: TitleIds, reports: Sequence[np.ndarray]) -> None:
    """Read each title as if it were a report, and point the query at what sets it apart from `reports`."""
    network.eval()
    head: Any

    def mean_keys(documents: Sequence[np.ndarray]) -> Tensor:
        means: dict[int, Tensor] = {}
        for rows in passes(reader, documents, range(len(documents)), CPU_TOKENS):
            states, mask = network.body(reader.collate([documents[row] for row in rows]))
            sums = (head.keys(states) * mask[..., None]).sum(1)
            means.update(zip(rows, sums / mask.sum(1, keepdim=True), strict=True))
        return torch.stack([means[row] for row in range(len(documents))])

    sample = reports[:: max(len(reports) // _SAMPLE, 1)]
    for task, head in zip(network.tasks, network.heads, strict=True):
        if own := titles[task]:
            apart = mean_keys(list(own.values())) - mean_keys(sample).mean(0)
            head.aim(torch.tensor(list(own)), _LEAD * apart / apart.square().sum(1, keepdim=True).clamp(1e-6))
