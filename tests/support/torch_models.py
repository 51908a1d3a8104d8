"""The built-in models and those of `graphs`, written again in PyTorch for `reference.Trainer`."""

import itertools

import torch


def _wide(x):
    return x.fields("wide").sum(1) + x.dense @ x["wide/weight"]


def _features(x):
    return torch.cat([x.fields("emb").flatten(1), x.dense], 1)


def lr(x):
    return _wide(x) + x["wide/bias"]


def dnn(x):
    return x.linear(x.mlp(_features(x), "mlp"), "out")


def wide_deep(x):
    return _wide(x) + dnn(x)


def deepfm(x):
    pairs = itertools.combinations(x.fields("emb").unbind(1), 2)
    return wide_deep(x) + sum((a * b).sum(1, keepdim=True) for a, b in pairs)


def towers(x):
    left = x.mlp(torch.cat([x.embedding("emb", "user"), x.dense], 1), "left")
    right = x.linear(x.mlp(x.embedding("emb", "item"), "right"), "right/out")
    return (left * right).sum(1, keepdim=True)


def twice(x):
    item, others = x.embedding("emb", "item"), x.fields("emb", ["user", "tags", "history"]).flatten(1)
    h = x.linear(torch.cat([item, others], 1), "a").relu()
    attended = []
    for history, query in zip(x.sequences("emb", "history"), h + item, strict=True):
        scores = torch.cat([history @ query, query.new_full((4 - len(history),), -30)])
        attended.append(scores.softmax(0)[: len(history)] @ history)
    return x.linear(torch.cat([torch.stack(attended), h, x.embedding("narrow", "item")], 1), "out")


def frozen(x):
    fixed = x.mlp(torch.cat([x.embedding("fixed", "user"), x.dense], 1), "a").detach()
    return x.linear(torch.cat([fixed, _features(x)], 1), "out")


def two_losses(x):
    h = x.mlp(_features(x), "a")
    click = x.linear(h, "click")
    return torch.cat([click, x.linear(torch.cat([h, click], 1), "buy")], 1)
