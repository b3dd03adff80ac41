"""The models of terms: linear ones and trees."""
