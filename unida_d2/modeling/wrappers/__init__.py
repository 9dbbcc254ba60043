"""Wrappers that give other projects' models the `Network` interface."""
