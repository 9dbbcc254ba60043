"""The config keys for a run's estimate of its PQ on a target."""

from detectron2.config import CfgNode


def estimate_keys() -> CfgNode:
    estimate = CfgNode()
    # Estimate PQ on each target before and after its stage, without labels, and store the
    # calibration that `unida-d2 estimate` needs in the checkpoint.
    estimate.ENABLED = True
    # A stage with fewer steps has no estimate, which would take about as long as its training.
    estimate.MIN_STEPS = 50
    # If the estimate falls by more than its margin of error, go on with the model that the stage
    # started from. The adapted model is then saved under another name.
    estimate.RESTORE_IF_WORSE = True
    return estimate
