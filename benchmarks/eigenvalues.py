"""Hessian products needed for t5-small's top eigenvalue to 1%: Lanczos, power iteration, eigsh."""

import torch
import transformers as tf
from scipy.sparse.linalg import LinearOperator, eigsh
from tables import show
from workloads import T5, board_for

import gaugeboard as gb
from gaugeboard import corpus
from gaugeboard import quantities as q

POWER_STEPS = 30


def ours(model, batch, gauge):
    with board_for(model, None, [gauge]) as board, board(loss := model(**batch).loss):
        loss.backward()
    model.zero_grad()
    return gb.load(board.log_dir).scalars.loc[0]


def main():
    model = T5.model(attn_implementation="eager").eval()
    _, batch = next(corpus.span_batches(tf.AutoTokenizer.from_pretrained(T5.name), size=4))
    parameters, products = list(model.parameters()), []
    grads = torch.autograd.grad(model(**batch).loss, parameters, create_graph=True)
    gradient = torch.cat([grad.flatten() for grad in grads])

    def product(vector):
        products.append(1)
        parts = torch.autograd.grad(gradient, parameters, vector.float(), retain_graph=True)
        return torch.cat([part.flatten() for part in parts]).double()

    length = len(gradient)
    start = torch.randn(length, generator=torch.Generator().manual_seed(1)).double()
    operator = LinearOperator(
        (length, length), lambda v: product(torch.tensor(v)).numpy(), dtype=float
    )
    (truth,) = eigsh(
        operator, 1, which="LA", v0=start.numpy(), tol=1e-2, ncv=12, return_eigenvectors=False
    )
    rows = [
        {
            "Method": "SciPy `eigsh`, float64, 12 vectors",
            "Products": len(products),
            "Top": f"{truth:.1f}",
        }
    ]

    vector = start
    for _ in range(POWER_STEPS):
        vector /= vector.norm()
        image = product(vector)
        value, vector = float(vector @ image), image
    rows.append({"Method": "Power iteration", "Products": POWER_STEPS, "Top": f"{value:.1f}"})

    model = T5.model().eval()
    found = ours(model, batch, q.HessianEigenvalues(tol=1e-2))
    budget = int(found.hessian_products)
    while (
        abs(
            (fewer := ours(model, batch, q.HessianEigenvalues(max_iter=budget - 1))).hessian_max_ev
            / truth
            - 1
        )
        < 0.01
    ):
        budget, earliest = budget - 1, fewer
    cases = {"gaugeboard, until its residual is 1%": found}
    if budget < found.hessian_products:
        cases["gaugeboard, first within 1%"] = earliest
    for name, row in cases.items():
        rows.append(
            {
                "Method": name,
                "Products": int(row.hessian_products),
                "Top": f"{row.hessian_max_ev:.1f}",
                "Bottom": f"{row.hessian_min_ev:.1f}",
            }
        )
    show(rows)


if __name__ == "__main__":
    main()
