"""Every model by name: what it reads, its body and its head."""

from dataclasses import dataclass, field
from typing import Any, Literal

from nbhelpers.errors import unknown

Family = Literal["bert", "cnn", "hisan", "linear", "trees", "ensemble"]


@dataclass(frozen=True)
class Recipe:
    """A model's parts. `fixed` holds the settings that make it that model, whatever the preset says."""

    family: Family
    head: str = ""
    keep: Literal["all", "first", "last", "first-last"] = "all"
    fixed: dict[str, Any] = field(default_factory=dict)


CATALOGUE = {
    "bert-first": Recipe("bert", "mean", keep="first"),
    "bert-last": Recipe("bert", "mean", keep="last"),
    "bert-first-last": Recipe("bert", "mean", keep="first-last"),
    "bert-max-pool": Recipe("bert", "max-logits"),
    "bert-mean-pool": Recipe("bert", "mean"),
    "bert-target-attention": Recipe("bert", "target"),
    "bert-multilabel-attention": Recipe("bert", "label"),
    "bert-long": Recipe("bert", "mean", keep="first", fixed={"window": 0}),
    "plm-icd": Recipe("bert", "plm-icd", fixed={"window": 126, "max_windows": 40}),
    "cnn": Recipe("cnn", "mean"),
    "cnn-ml": Recipe("cnn", "label"),
    "hisan": Recipe("hisan", "mean"),
    "hisan-ml": Recipe("hisan", "label"),
    "tfidf": Recipe("linear"),
    "keywords": Recipe("linear", fixed={"cleaning": "light"}),
    "fragments": Recipe("linear", fixed={"cleaning": "light", "letters": 6, "min_documents": 1}),
    "trees": Recipe("trees", fixed={"cleaning": "light"}),
    "ensemble": Recipe("ensemble", fixed={"cleaning": "light"}),
}

ENCODERS = {
    "bert-tiny": "google/bert_uncased_L-2_H-128_A-2",
    "bert-base": "google-bert/bert-base-uncased",
    "bluebert": "bionlp/bluebert_pubmed_mimic_uncased_L-12_H-768_A-12",
    "bio-clinicalbert": "emilyalsentzer/Bio_ClinicalBERT",
    "biomedbert": "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract-fulltext",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "modernbert": "answerdotai/ModernBERT-base",
}


def recipe(model: str) -> Recipe:
    if not isinstance(model, str) or model not in CATALOGUE:
        raise unknown("model", model, CATALOGUE)
    return CATALOGUE[model]


def short_name(encoder: str) -> str:
    """One spelling for each known encoder, so that its hub id and its short name give the same run."""
    spelling = encoder.casefold().replace("_", "-")
    return next((short for short, hub in ENCODERS.items() if spelling == short or encoder == hub), encoder)
