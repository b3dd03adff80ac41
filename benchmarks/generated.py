"""Synthetic corpora of SEER's and MIMIC-III's shapes, in made-up words.

Words and phrases follow Zipf's law, with exponents that give the growth of TCGA's vocabulary. Labels come in
groups, like an organ's, which share phrases. A document may fail to mention its label, may mention a
neighbour, and may be miscoded.
"""

import numpy as np
import pandas as pd

import nbhelpers as nb

# documents, mean words, labels, labels drawn a document, the skew of their sizes, the chance of a mention
SHAPES = {"seer": (200_000, 622, 550, 1, 1.3, 0.85), "mimic": (48_000, 2000, 8900, 17, 1.25, 0.55)}
WORDS, PHRASES, PHRASE_WORDS = 2_000_000, 1_000_000, 5
GROUP_LABELS, GROUP_PHRASES, CUES = 10, 2000, 8
ON_TOPIC, REPEATED, DISTRACTED, MISCODED = 0.2, 0.2, 0.3, 0.05


def zipf(count: int, exponent: float, flat: float = 0.0) -> np.ndarray:
    """Cumulative chances of ranks. About the first `flat` are alike."""
    weights = (np.arange(1, count + 1) + flat) ** -exponent
    return np.cumsum(weights) / weights.sum()


def generated(shape: str, share: float) -> nb.Corpus:
    count, length, labels, each, skew, mentioned = SHAPES[shape]
    rng, count, groups = np.random.default_rng(0), round(count * share), labels // GROUP_LABELS

    def draw(chances: np.ndarray, size: int) -> np.ndarray:
        return chances.searchsorted(rng.random(size))

    letters = str.maketrans("0123456789", "aeioulnrst")
    drawn = draw(zipf(WORDS, 1.52, 22), PHRASES * PHRASE_WORDS).reshape(PHRASES, -1) + 10_000
    phrases = np.array([" ".join(map(str, row)).translate(letters) for row in drawn.tolist()], object)
    anywhere, topical, cued = zipf(PHRASES, 1.36, 22), zipf(GROUP_PHRASES, 1.3, 3), zipf(CUES, 1)
    topics = rng.integers(PHRASES // 10, size=(groups, GROUP_PHRASES))
    cues = rng.integers(PHRASES, size=(labels, CUES))
    sizes = zipf(labels, skew, 2 if each == 1 else 12)

    def neighbours(codes: np.ndarray) -> np.ndarray:
        return codes % groups + groups * draw(zipf(GROUP_LABELS, 2), len(codes))

    texts, column = [], []
    for size in rng.gamma(4, length / 4 / PHRASE_WORDS, count).astype(int) + 1:
        codes, own, again = draw(sizes, each), int(ON_TOPIC * size), int(REPEATED * size)
        said, also = (rng.random(each) < chance for chance in (mentioned, DISTRACTED))
        named = np.concatenate([codes[said], codes[said], neighbours(codes[also])])
        parts = [
            draw(anywhere, max(size - own - again - len(named), 1)),
            topics[rng.choice(codes, own) % groups, draw(topical, own)],
            cues[named, draw(cued, len(named))],
        ]
        parts.append(rng.choice(np.concatenate(parts), again))
        texts.append(". ".join(phrases[rng.permutation(np.concatenate(parts))]))
        coded = np.where(rng.random(each) < MISCODED, neighbours(codes), codes).astype(str).tolist()
        column.append(sorted(set(coded)) if each > 1 else coded[0])
    ids = [str(number) for number in range(count)]
    documents = pd.DataFrame({"id": ids, "patient": ids, "text": texts, "code": column})
    return nb.Corpus(shape, documents, {"code": "multi" if each > 1 else "single"}, synthetic=True)
