"""Fits y = 3x + 2 on all of one node's devices, or on several nodes. Each replica sees only its own points."""

import json
import os
from pathlib import Path

import tensorflow as tf

POINTS = 64


def choose_strategy(workers: int) -> tf.distribute.Strategy:
    if workers > 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    if tf.config.list_physical_devices("GPU"):
        return tf.distribute.MirroredStrategy()
    # So that a rehearsal without GPUs still has two replicas to keep in step.
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def main() -> None:
    has_gpus = any(Path("/dev").glob("nvidia[0-9]*")) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    if has_gpus and not tf.config.list_physical_devices("GPU"):
        raise SystemExit("This pod has GPUs, and TensorFlow finds none. Use an image with its CUDA libraries.")
    config = json.loads(os.environ["TF_CONFIG"])
    strategy = choose_strategy(len(config["cluster"]["worker"]))
    replicas = strategy.num_replicas_in_sync
    with strategy.scope():
        line = tf.Variable([0.0, 0.0], aggregation=tf.VariableAggregation.SUM)

    def step() -> None:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        x = tf.linspace(-1.0, 1.0, POINTS)[replica::replicas]
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(line[0] * x + line[1] - (3 * x + 2))) / POINTS
        line.assign_sub(0.1 * tape.gradient(loss, line))

    step_everywhere = tf.function(lambda: strategy.run(step))
    for _ in range(200):
        step_everywhere()

    if config["task"]["index"] == 0:
        slope, intercept = line.numpy().tolist()
        fit = {"slope": slope, "intercept": intercept, "replicas": replicas}
        Path(os.environ["TORCHGANG_OUTPUT_DIR"], "fit.json").write_text(json.dumps(fit))


if __name__ == "__main__":
    main()
