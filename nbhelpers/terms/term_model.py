"""What the linear models and the trees share: their training rows, answers and explanations."""

from bisect import bisect_left
from collections import Counter
from itertools import pairwise

import numpy as np
from scipy import sparse

from nbhelpers.model.classifier import Classifier, Question
from nbhelpers.model.fit import FitJob
from nbhelpers.model.task import Task
from nbhelpers.model.tokens import Attribution, Token, in_original
from nbhelpers.model.view import PreparedText
from nbhelpers.model.words import signed_words, word_spans, words
from nbhelpers.terms.features import Features, fragments


class TermModel(Classifier):
    """The part of a `Classifier` that follows from `logits` and `votes`."""

    features: Features
    methods = ("terms",)

    def votes(self, text: str, task: str) -> tuple[np.ndarray, np.ndarray]:
        """The columns of the text's terms, and what each adds to each label's logit (labels, terms)."""
        raise NotImplementedError

    def attribute(self, text: PreparedText, question: Question) -> Attribution:
        """A term's vote for the label is shared equally by the words that make it."""
        task = question.task
        logits = self.logits([text.shown])[task.name]
        label = int(logits.argmax()) if question.label is None else question.label
        columns, votes = self.votes(text.shown, task.name)
        if not task.multilabel:  # softmax ignores what all labels share
            votes -= votes.mean(0)
        vote = {
            self.features.terms[column]: max(v, 0) for column, v in zip(columns, votes[label], strict=True)
        }

        names = words(text.shown, self.features.cleaning, self.features.text_rules)
        kept = [place for place, name in enumerate(names) if name[0].isalnum()]
        occurrences = [
            (" ".join(names[p] for p in places), places) for places in [*zip(kept), *pairwise(kept)]
        ]
        if letters := self.features.letters:
            occurrences = [(term, (place,)) for place in kept for term in fragments(names[place], letters)]
        spans = word_spans(text.shown, self.features.cleaning, self.features.text_rules)
        for term, start, end in signed_words(text.shown, self.features.text_rules):
            first, last = bisect_left(spans, (start,)), bisect_left(spans, (end,))
            occurrences.append((term, tuple(range(first, last))))
        counts = Counter(term for term, _ in occurrences)
        shares = [0.0] * len(names)
        for term, places in occurrences:
            for place in places:
                shares[place] += float(vote.get(term, 0)) / counts[term] / len(places)
        tokens = [Token(n, *span, s, True) for n, span, s in zip(names, spans, shares, strict=True)]
        return Attribution(task.probabilities(logits)[0], label, in_original(tokens, text))


def labelled(job: FitJob, task: Task, x: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Of train, the rows that have the task's label, and that label as 0/1."""
    truth = job.data.truth(task.name, "train")
    rows = np.flatnonzero([value is not None for value in truth])
    return x if len(rows) == len(truth) else x[rows], task.matrix(truth)[rows]
