"""Trains a model of its own from Python, then uses it. Either command runs it, and writes to runs/:

python examples/python_api.py
mpirun -n 3 python examples/python_api.py
"""

from pathlib import Path

import mpips
from mpips import nn

ADULT = Path(__file__).parent / "adult"


def build(x, embedding_dim):
    fields = nn.embedding(x.sparse, embedding_dim, name="emb")
    h = nn.mlp(nn.concat([nn.flatten(fields), x.dense]), [64, 32], name="mlp", dropout=0.1)
    return nn.linear(h, 1, name="out")


job = {
    "data": {
        "train": ADULT / "train.csv.gz",  # A DataFrame or an Arrow table works too.
        "dense": ["age", "education_num", "hours_per_week"],
        "binned": ["capital_gain", "capital_loss"],
        "sparse": ["workclass", "marital_status", "occupation", "relationship"],
    },
    "model": {"name": build, "embedding_dim": 8},
    "train": {"epochs": 2},
    "layout": {"trainers": 2, "pservers": 1},
}
run = mpips.train(job)

metrics = run.evaluate(ADULT / "test.csv.gz")
scores = run.predict(ADULT / "test.csv.gz")
ids, vectors = run.embeddings("emb/occupation", ["Sales", "Tech-support"])

print(f"{run.summary['steps']} steps; test AUC {metrics['auc']:.4f}; the run is in {run.path}")
print(f"The first three scores: {scores[:3].round(3)}")
print(f"The embedding of Sales: {vectors[0].round(3)}")
