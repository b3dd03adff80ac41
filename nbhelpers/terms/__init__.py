"""The baselines, which read a report's terms: linear models, trees and `autocoder`."""
