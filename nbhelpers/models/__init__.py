"""The models: what each reads, its body and its heads."""
