"""Joins the labels of a picture's tiles into one label.

A piece is one segment of one tile. Pieces are numbered from 1 over all tiles, and 0 is unknown.

1. A pixel takes its label from the tile in whose core it lies.
2. The pieces of a stuff class are one segment. Things of neighbouring tiles are one segment if
   they cover the same pixels where the tiles overlap.
3. A thing that only one tile has found is kept whole if its centre is in that tile's core, and is
   dropped otherwise, so that no seam leaves half of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..data.io.id_maps import find_runs
from ..data.loading.tile_grid import TileGrid, Window
from ..structures import UNKNOWN, PanopticLabel


@dataclass(frozen=True)
class _Tile:
    """All arrays but `ids` have an entry for each id, 0 included."""

    window: Window
    core: Window
    ids: np.ndarray  # (h, w), in the smallest type that holds them
    pieces: np.ndarray  # the id's number among all pieces
    core_areas: np.ndarray
    things: np.ndarray  # whether it is a thing with a pixel in the core
    centred: np.ndarray  # whether its centre is in the core

    def at(self, part: Window) -> np.ndarray:
        """Return the ids in a window of the picture that lies within this tile."""
        return self.ids[_relative(part, self.window)]


class TileJoiner:
    """Takes the label of each tile in the grid's order. Time and memory grow with the pixels."""

    def __init__(self, grid: TileGrid, isthing: Sequence[bool]) -> None:
        self.grid, self.isthing = grid, torch.tensor(isthing)
        self._tiles: list[_Tile] = []
        self._classes: list[Tensor] = []
        self._scores: list[Tensor] = []
        self._probs: list[Tensor] = []
        self._count = 0

    def add(self, label: PanopticLabel) -> None:
        """Add the next tile's label, which may have any resolution."""
        label = label.resized(self.grid.tile_size).to("cpu")
        window, core = self.grid.windows[len(self._tiles)], self.grid.cores[len(self._tiles)]
        ids, own = label.ids.numpy().astype(np.min_scalar_type(len(label))), _relative(core, window)
        core_areas = np.bincount(ids[own].ravel(), minlength=len(label) + 1)
        things = np.append(False, self.isthing[label.classes].numpy()) & (core_areas > 0)
        pieces = np.append(UNKNOWN, self._count + 1 + np.arange(len(label)))
        centred = _centred_in(own, ids, len(pieces))
        self._tiles.append(_Tile(window, core, ids, pieces, core_areas, things, centred))
        self._count += len(label)
        self._classes.append(label.classes)
        self._scores.append(label.scores())
        if label.probs is not None:
            self._probs.append(label.probs)

    def label(self) -> PanopticLabel:
        """Return the picture's label, on the CPU and without a confidence map.

        A segment has the class and the probabilities of its largest and surest piece.
        """
        classes = torch.cat(self._classes)
        isthing = np.append(False, self.isthing[classes].numpy())
        areas = np.concatenate([tile.core_areas[1:] for tile in self._tiles])
        centred = np.concatenate([[False], *(tile.centred[1:] for tile in self._tiles)])

        groups = self._groups(classes.numpy(), isthing)
        alone = np.bincount(groups)[groups] == 1
        kept = (areas > 0) & ~(isthing & alone & ~centred)[1:]
        rows = np.flatnonzero(kept)
        rows = rows[np.argsort(-(areas * torch.cat(self._scores).numpy())[rows], kind="stable")]
        _, best, numbers = np.unique(groups[rows + 1], return_index=True, return_inverse=True)
        new_ids = np.full(len(groups), UNKNOWN, np.int64)
        new_ids[rows + 1] = numbers + 1

        leaders = torch.from_numpy(rows[best])
        ids = self._paint(new_ids, np.append(False, isthing[rows[best] + 1]))
        fields = {}
        if sum(map(len, self._probs)) == self._count and self._probs:
            fields["probs"] = torch.cat(self._probs)[leaders]
        return PanopticLabel.of(torch.from_numpy(ids), classes[leaders], **fields).drop_empty()

    def _groups(self, classes: np.ndarray, isthing: np.ndarray) -> np.ndarray:
        """Return for each piece a number that it shares with the other pieces of its segment."""
        stuff = np.flatnonzero(~isthing[1:])
        _, first, which = np.unique(classes[stuff], return_index=True, return_inverse=True)
        links = [np.stack([stuff, stuff[first][which]]) + 1]
        for index, tile in enumerate(self._tiles):
            later = (self._tiles[n] for n in self.grid.neighbours(index) if n > index)
            links += [_same_things(tile, other) for other in later]
        a, b = np.concatenate(links, 1)
        graph = sparse.coo_array((np.ones(len(a)), (a, b)), (len(isthing), len(isthing)))
        return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])

    def _paint(self, new_ids: np.ndarray, isthing: np.ndarray) -> np.ndarray:
        """`new_ids` has an entry for each piece, and `isthing` for each new id."""
        ids = np.empty(self.grid.size, np.int64)
        for index, tile in enumerate(self._tiles):
            own, found = new_ids[tile.pieces], tile.at(tile.core)
            ids[tile.core] = own[found]
            dropped = tile.things & (own == UNKNOWN)
            for other in (self._tiles[n] for n in self.grid.neighbours(index)):
                theirs, part = new_ids[other.pieces], _common(tile.core, other.window)
                missed = isthing[theirs] & ~np.isin(theirs, own)
                if missed.any() or dropped.any():
                    offered, painted = other.at(part), ids[part]
                    fills = dropped[tile.at(part)] & (painted == UNKNOWN)
                    fills |= missed[offered] & ~isthing[painted]
                    painted[fills] = theirs[offered[fills]]
        return ids


def _same_things(a: _Tile, b: _Tile) -> np.ndarray:
    """Return the (2, n) pairs of pieces that are one thing.

    Their IoU within the overlap is above a half. Or one of them is cut by its tile's edge, and lies
    mostly within the other: a tile sees the arms of a bent thing as separate things.
    """
    overlap = _common(a.window, b.window)
    of_a, of_b = a.at(overlap), b.at(overlap)
    starts, lengths = find_runs(of_a, of_b)
    runs = lengths, (of_a.take(starts), of_b.take(starts))
    table = sparse.coo_array(runs, (len(a.pieces), len(b.pieces)))
    table.sum_duplicates()
    shared, in_a, in_b = table.data, table.row, table.col
    area_a, area_b = table.sum(1)[in_a], table.sum(0)[in_b]
    same = 2 * shared > area_a + area_b - shared
    same |= _cut_within(a, b.window)[in_a] & (2 * shared > area_a)
    same |= _cut_within(b, a.window)[in_b] & (2 * shared > area_b)
    same &= a.things[in_a] & b.things[in_b]
    return np.stack([a.pieces[in_a[same]], b.pieces[in_b[same]]])


def _cut_within(tile: _Tile, other: Window) -> np.ndarray:
    """Return for each id whether it touches an edge of its tile that runs through `other`."""
    ids, cut = tile.at(_common(tile.window, other)), np.zeros(len(tile.pieces), bool)
    for axis, (own, theirs) in enumerate(zip(tile.window, other, strict=True)):
        if own != theirs:
            cut[ids.take(0 if own.start > theirs.start else -1, axis)] = True
    return cut


def _centred_in(part: Window, ids: np.ndarray, count: int) -> np.ndarray:
    """Return for each of `count` ids whether the mean of its pixels lies in `part` of the map."""
    starts, lengths = find_runs(ids)
    (y, x), values = np.divmod(starts, ids.shape[1]), ids.take(starts)
    areas, inside = np.bincount(values, lengths, count), np.ones(count, bool)
    for span, middles in zip(part, (y + 0.5, x + lengths / 2), strict=True):
        sums = np.bincount(values, middles * lengths, count)
        inside &= (span.start * areas <= sums) & (sums < span.stop * areas)
    return inside


def _common(a: Window, b: Window) -> Window:
    rows, columns = (
        slice(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True)
    )
    return rows, columns


def _relative(part: Window, window: Window) -> Window:
    rows, columns = (
        slice(x.start - y.start, x.stop - y.start) for x, y in zip(part, window, strict=True)
    )
    return rows, columns
