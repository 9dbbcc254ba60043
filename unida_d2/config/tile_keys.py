"""The config keys for pictures that are cut into tiles."""

from detectron2.config import CfgNode


def tile_keys() -> CfgNode:
    tiles = CfgNode()
    # Each SIZE x SIZE pixels of a picture are treated as one picture, which INPUT's sizes then
    # apply to. 0: no tiles. -1: a new run chooses from the source's things, unless you set INPUT's
    # sizes or UDA.FIXED_SIZE.
    tiles.SIZE = -1
    # Training on tiles keeps decoded pictures in memory, up to this size over all processes.
    tiles.CACHE_MB = 2048
    return tiles
