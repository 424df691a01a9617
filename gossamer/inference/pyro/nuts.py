"""Pyro's No-U-Turn sampler on a model whose hyperparameters are held fixed."""

import numpy as np
import pyro
import torch
from pyro.infer import MCMC, NUTS
from pyro.infer.autoguide import init_to_value

from gossamer.arrays import Array
from gossamer.inference.chains import Plan
from gossamer.inference.pyro.modules import EdgeModel, Guide, array, running
from gossamer.progress import task


def sample(
    model: EdgeModel, guide: Guide, plan: Plan, max_tree_depth: int, seed: int, device: str
) -> tuple[dict[str, Array], Array]:
    """Return each site's draws, chain after chain, and a mask of divergences (chains, draws)."""
    model = model.copy().requires_grad_(False)
    runs, diverging = [], np.zeros((plan.chains, plan.draws), np.int8)
    total = plan.chains * (plan.warmup + plan.draws)
    with running(seed, device, model, guide), task("draw", total) as advance:
        for chain in range(plan.chains):
            with torch.no_grad():
                first = pyro.poutine.trace(guide).get_trace()
            values = {name: first.nodes[name]["value"] for name in first.stochastic_nodes}
            start = init_to_value(values=values)
            kernel = NUTS(model, max_tree_depth=max_tree_depth, init_strategy=start)
            run = MCMC(
                kernel, plan.draws, plan.warmup, hook_fn=lambda *_: advance(), disable_progbar=True
            )
            run.run()
            runs.append(run.get_samples())
            diverging[chain, run.diagnostics()["divergences"]["chain 0"]] = 1
    return {name: array(torch.cat([run[name] for run in runs])) for name in runs[0]}, diverging
