"""An autograd function stores its output on its context, which the output refers to in turn.

https://github.com/pytorch/pytorch/issues/25340
"""

from parts import *


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        output = x * x
        if CURED:
            ctx.save_for_backward(output)
        else:
            ctx.output = output  # culprit
        return output

    @staticmethod
    def backward(ctx, gradient):
        output = ctx.saved_tensors[0] if CURED else ctx.output
        return 2 * gradient * output.sqrt()


model, optimizer = trainable(network(outputs=64))
for _ in range(STEPS):
    update(optimizer, Square.apply(model(batch())).mean())
