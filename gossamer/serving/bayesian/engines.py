"""Handing a fit from coordinate ascent to Gibbs sampling, SVI or NUTS."""

from dataclasses import fields, replace
from inspect import signature
from typing import Any, TypeVar

import numpy as np

from gossamer.data import Interactions
from gossamer.errors import GossamerError, require_choice
from gossamer.serving.bayesian.fit import BayesianFit

Fitted = TypeVar("Fitted", bound=BayesianFit[Any])
_METHODS = {"gibbs": BayesianFit.gibbs, "svi": BayesianFit.refine, "nuts": BayesianFit.sample}
# ARD would switch off components that have not had the time to find their signal.
_COLD = {"learning_rate": 0.1, "held_steps": 60}


def chosen(engine: str | None, start: object, data: object, options: dict[str, Any]) -> str:
    """Return the engine. Refuse an option that it does not take, or a `start` that it undoes."""
    if isinstance(start, BayesianFit):
        own = start.scorer is not start.scorer.stock
        if own and (engine in (None, "cavi") or not continues(start, data)):
            raise GossamerError(
                "start is a fit of your own Pyro model, which this fit would drop. Fit the stock "
                "model to the data, and refine that with your class."
            )
        if engine is None and start.engine != "cavi":
            raise GossamerError(
                f'start was fitted with engine="{start.engine}", which this fit would drop. Give '
                'VBPCA or SparseNMF that engine again, or engine="cavi" to do without it.'
            )
    engine = engine or "cavi"
    require_choice("engine", engine, ("cavi", *_METHODS))
    parameters = signature(_METHODS[engine]).parameters.values() if engine in _METHODS else ()  # type: ignore[arg-type]
    taken = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "seed"]
    for name in options.keys() - taken:
        others = 'Did you mean engine="gibbs", "svi" or "nuts"?'
        advice = f"It takes {', '.join(taken)}." if taken else others
        raise GossamerError(f'engine="{engine}" has no option {name}. {advice}')
    return engine


def continues(start: object, data: object) -> bool:
    """Whether `start` was fitted to this very data, so that an engine can go on from it."""
    seen = start.seen if isinstance(start, BayesianFit) else None
    if seen is None or not isinstance(data, Interactions):
        return False
    return seen is data or seen.to_frame().equals(data.to_frame())


def continued(settings: Any, start: Fitted, covariates: tuple[object, ...] = ()) -> Fitted:
    """Return `start` with the stopping rule of `settings`, if it is that model's fit."""
    if type(start.settings) is not type(settings):
        raise GossamerError(f"start must be an earlier fit of {type(settings).__name__}.")
    if any(table is not None for table in covariates):
        raise GossamerError("The earlier fit's covariates are kept, so leave these out.")
    for field in fields(settings):
        name, kept = field.name, getattr(start.settings, field.name)
        allowed = field.default, kept, getattr(start, name, None)
        if name not in ("max_sweeps", "tol") and getattr(settings, name) not in allowed:
            raise GossamerError(f"The earlier fit has {name}={kept!r}, which this engine keeps.")
    return replace(start, settings=replace(start.settings, tol=settings.tol))


def run(fit: Fitted, engine: str, seed: int, options: dict[str, Any], *, cold: bool) -> Fitted:
    """Run an engine from `fit`. If it is `cold`, SVI takes only its priors and its shapes."""
    if engine == "cavi":
        return fit
    if engine != "svi":
        return (fit.gibbs if engine == "gibbs" else fit.sample)(seed=seed, **options)
    options = _COLD | options if cold else options
    rng, results = np.random.default_rng(seed), []
    for number, (posterior, trace) in enumerate(fit.scorer.stock.starts):
        scorer = fit.scorer.with_starts([(posterior, trace)])
        if cold:
            scorer = scorer.with_starts(
                [(scorer.stock.random_initialisation(fit.seen, rng), trace)]
            )
        results.append(replace(fit, scorer=scorer).refine(seed=seed + number, **options))
    starts = [result.scorer.stock.starts[0] for result in results]
    return replace(results[0], scorer=results[0].scorer.with_starts(starts))
