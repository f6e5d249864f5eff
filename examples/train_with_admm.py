"""Train a small network towards low Tucker ranks with ADMM, then decompose it. It needs the `torch` extra.

python examples/train_with_admm.py

It trains on scikit-learn's digits. The network that is decomposed alone has had as many epochs, without the penalty.
"""

import copy

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import wcompress

RANKS = {"2": (4, 4), "5": (4, 4)}  # of each layer's outputs and inputs; plan_decomposition can choose them


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 10)),
    )


def train(model: nn.Module, images: Tensor, labels: Tensor, epochs: int, admm: wcompress.TuckerADMM | None) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(epochs):
        for batch in torch.split(torch.randperm(len(labels)), 50):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            torch.autograd.backward(loss + admm.penalty() if admm else loss)
            optimizer.step()
        if admm:
            admm.update()


def main() -> dict[str, float]:
    torch.manual_seed(0)
    pixels, classes = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 8 - 1, dtype=torch.float32).view(-1, 1, 8, 8), torch.tensor(classes)
    seen, unseen = slice(1200), slice(1200, None)

    plain = network()
    train(plain, images[seen], labels[seen], 3, None)
    guided = copy.deepcopy(plain)
    train(plain, images[seen], labels[seen], 10, None)
    train(guided, images[seen], labels[seen], 10, wcompress.TuckerADMM(guided, RANKS))

    batches = torch.split(images[seen], 100)
    models = {
        "not decomposed": plain,
        "decomposed alone": wcompress.decompose(copy.deepcopy(plain), ranks=RANKS),
        "decomposed alone, fitted to data": wcompress.decompose(copy.deepcopy(plain), ranks=RANKS, dataset=batches),
        "ADMM, then decomposed": wcompress.decompose(guided, ranks=RANKS),
    }
    scores = {name: float((m(images[unseen]).argmax(1) == labels[unseen]).float().mean()) for name, m in models.items()}
    for name, score in scores.items():
        print(f"{name}: test accuracy {score:.1%}")
    return scores


if __name__ == "__main__":
    main()
