"""Train `digits.onnx`, a small residual network that reads 8x8 handwritten digits.

    pip install torch onnxscript scikit-learn
    python models/train_digits.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0), as scikit-learn ships it. `digits-samples.npz` gets one image of
each digit from the part that is held out.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 360


def block(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.residual = block(1, 16), block(16, 16)
        self.head = nn.Sequential(nn.MaxPool2d(2), block(16, 32), nn.Flatten(), nn.Linear(512, 10))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.stem(image)
        return self.head(features + self.residual(features))


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    network = Network()
    optimizer = torch.optim.AdamW(network.parameters(), lr=2e-3, weight_decay=0.05)
    for _ in range(20):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    return nn.Sequential(network, nn.Softmax(dim=1)).eval()


def export(network: nn.Module, example: torch.Tensor) -> None:
    names = {"input_names": ["image"], "output_names": ["probabilities"]}
    program = torch.onnx.export(network, (example,), dynamic_shapes=({0: "batch"},), **names)
    model = program.model_proto
    graph = model.graph
    # The exporter's notes hold stack traces, with paths of the machine that ran it.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
    onnx.save(model, FOLDER / "digits.onnx")


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    network = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    print(f"held-out accuracy: {(network(images).argmax(1) == labels).float().mean():.1%}")
    export(network, images[:2])
    firsts = [labels.tolist().index(digit) for digit in range(10)]
    np.savez_compressed(FOLDER / "digits-samples.npz", image=images[firsts].numpy())


if __name__ == "__main__":
    main()
