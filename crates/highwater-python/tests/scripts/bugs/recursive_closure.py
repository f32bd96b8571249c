"""A nested function calls itself, and that cycle holds each prediction until a collection.

https://github.com/keras-team/keras/issues/23110
"""

from parts import *


def leaves_of(tree):
    leaves = []

    def visit(node):  # culprit
        if isinstance(node, dict):
            for child in node.values():
                visit(child)
        else:
            leaves.append(node)  # culprit

    visit(tree)
    if CURED:
        visit = None
    return leaves


model = network(outputs=128)
with torch.no_grad():
    for _ in range(2 * STEPS):
        leaves_of({"mask": model(batch())})[0].sum().item()  # culprit
