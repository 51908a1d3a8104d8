"""Writes clicks.csv.gz, a made-up click log. Users click on cheap items, and on those like the ones they saw."""

import csv
import datetime
import gzip
from pathlib import Path

import numpy as np

ROWS, USERS, ITEMS, CATEGORIES = 20_000, 1000, 120, 12


def main() -> None:
    rng, start = np.random.default_rng(0), datetime.datetime(2024, 3, 1)
    prices, appeals = rng.lognormal(3, 0.8, ITEMS), rng.normal(0, 0.5, ITEMS)
    habits, devices = rng.normal(0, 0.5, USERS), {"phone": 0.3, "tablet": 0.0, "desktop": -0.3}
    with gzip.open(Path(__file__).with_name("clicks.csv.gz"), "wt", newline="") as file:
        out = csv.writer(file, lineterminator="\n")
        out.writerow(["impression", "time", "user_id", "item_id", "category", "device", "price", "history", "click"])
        for row in range(ROWS):
            user, item, device = rng.integers(USERS), rng.integers(ITEMS), rng.choice(list(devices))
            history = rng.integers(ITEMS, size=rng.integers(9))
            familiar = (history % CATEGORIES == item % CATEGORIES).any()
            logit = 2.5 * familiar + appeals[item] + habits[user] + devices[device] - 0.6 * np.log(prices[item])
            click = int(rng.random() < 1 / (1 + np.exp(-logit)))
            about = [f"c{item % CATEGORIES}", device, f"{prices[item]:.2f}", "|".join(map(str, history))]
            out.writerow([f"i{row}", start + datetime.timedelta(minutes=row), user, item, *about, click])


if __name__ == "__main__":
    main()
