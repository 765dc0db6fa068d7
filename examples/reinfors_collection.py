"""Send the telemetry of Connect4 self-play to TensorBoard. Needs `pip install reinfors`.

python examples/reinfors_collection.py
tensorboard --logdir outputs/reinfors
"""

import argparse

import numpy as np
import reinfors as rf

from rri_metrics import CollectorMetrics
from rri_metrics.logs import TensorBoardSink

UPDATES, COLLECTIONS_PER_UPDATE = 3, 2


def infer(observations: np.ndarray) -> np.ndarray:
    """A network that values all seven moves at zero."""
    return np.zeros((len(observations), 1, 7), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description="Send collector telemetry to TensorBoard.")
    parser.add_argument("--out", default="outputs/reinfors")
    out = parser.parse_args().out
    engine = rf.Engine(
        game=rf.games.Connect4(),
        reward=rf.Reward(win=1.0, loss=-1.0),
        policy=rf.policies.Mcts(num_simulations=16, temperature=1.0),
        learner=rf.learners.TreeStrap(),
        n_games=8,
        seed=0,
    )
    metric = CollectorMetrics()
    with TensorBoardSink(out) as board:
        board.write_config(engine.resolved_config())
        for update in range(UPDATES):
            for _ in range(COLLECTIONS_PER_UPDATE):
                metric.update(engine.collect(n_records=256, infer=infer).telemetry)
            results = metric.compute()
            board.write(results | metric.histograms(), update)
            episodes, rows = results["episodes/count"], results["sampling/infer_rows"]
            print(f"update {update}: {episodes} episodes, {rows} rows of inference")
            metric.reset()


if __name__ == "__main__":
    main()
