"""Estimates a model's PQ on pictures that have no labels."""
