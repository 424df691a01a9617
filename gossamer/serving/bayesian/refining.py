"""Handing a fit to Pyro's SVI or NUTS, and turning what they give into a scorer."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any, cast

import numpy as np

from gossamer.arrays import Array
from gossamer.errors import ConvergenceWarning, GossamerError
from gossamer.inference.chains import Plan, split_r_hat
from gossamer.inference.loop import Trace
from gossamer.inference.pyro import nuts, sites, svi
from gossamer.inference.pyro.coding import Coding
from gossamer.inference.pyro.modules import EdgeModel, Guide, array, running
from gossamer.inference.pyro.own_model import OwnModel
from gossamer.serving.bayesian import sampling
from gossamer.serving.bayesian.own_scorer import OwnScorer
from gossamer.serving.bayesian.programs import PyroFit
from gossamer.serving.bayesian.scorer import PosteriorScorer
from gossamer.serving.bayesian.uncertainty import GUIDE_DRAWS

# The usual sign, beside R-hat, that NUTS has not mixed.
_MOST_DIVERGING = 0.01


def _prepared(fit: PyroFit[Any], model: EdgeModel) -> OwnModel | None:
    """Check a model before any training, and describe it if it is not the stock one."""
    if not isinstance(model, EdgeModel):
        raise GossamerError("model must come from fit.model(), which also takes your subclass.")
    stock = fit._model(None)
    if not all(map(np.array_equal, map(array, model.pairs), map(array, stock.pairs))):
        raise GossamerError("The model was made from a fit to other data.")
    held, priors = model.state_dict(), {n: one for n, one in stock.state_dict().items() if "." in n}
    if any(held[name].shape != priors[name].shape for name in held.keys() & priors.keys()):
        raise GossamerError(
            "The model has another rank or other features than this fit. refine may change a "
            "model's rank, so go on from the fit that it returned."
        )
    if not sites.is_changed(model, stock):
        return None
    edges = fit.seen.without_passes(keep_ids=True)
    coding = Coding.of(
        edges, array(model.edge_value), fit.scorer.stock.observation.observes_all_pairs
    )
    with running(0, "cpu", model):
        sites.adopt_parameters(model)
        nodes = sites.nodes_of(model, pairs=model.pairs)
        needed = {"value", fit.scorer.stock.names[2], *sites.latent(sites.nodes_of(stock))}
        if absent := sorted(needed - nodes.keys()):
            raise GossamerError(
                f"The model must keep the sites of {type(stock).__name__}, and lacks "
                f"{', '.join(absent)}. Let its forward call super().forward."
            )
        model.check(nodes)
        latent, tied = sites.latent(sites.nodes_of(model)), sites.tied_to_users(model, stock)
    for name, site in latent.items():
        if site["fn"].support.is_discrete:
            raise GossamerError(
                f"The latent site {name!r} is discrete, so gradients cannot fit it. Sum it out, "
                "as pyro.distributions.MixtureSameFamily does."
            )
        for plate in site["cond_indep_stack"]:
            if plate.full_size not in (None, plate.size):
                raise GossamerError(
                    f"{name!r} is in the plate {plate.name!r}, which takes a subsample. Every "
                    "entry needs a posterior, so leave out subsample_size."
                )
    owners = {name: sites.owner(site, model) for name, site in latent.items()} | model.owners
    own, solver = OwnModel(model, coding, owners, {}, tied), fit.scorer.stock.own_solver
    return replace(own, swept=bool(solver and import_module(solver).can_sweep(own, stock)))


def _earlier(fit: PyroFit[Any]) -> dict[str, Array]:
    return fit.scorer.own.new if isinstance(fit.scorer, OwnScorer) else {}


def _completed(model: EdgeModel, guide: Guide, start: dict[str, Array], seed: int) -> None:
    """Let a guide cover all of a changed model's latent sites."""
    with running(seed, "cpu", guide):
        sites.adopt_parameters(guide)
        if "new_sites" not in dict(guide.named_children()):
            guide.new_sites = sites.NewSites(model, model, guide, start)


def _scorer(
    fit: PyroFit[Any], stock: PosteriorScorer, own: OwnModel | None, drawn: dict[str, Array]
) -> Any:
    if own is None:
        was_own = isinstance(fit.scorer, OwnScorer) and not fit.scorer.folded
        return replace(stock, seen=fit.seen) if was_own else stock
    kept = {name: draws for name, draws in drawn.items() if own.owners[name] != "edge"}
    own = replace(own, model=own.model.copy(), kept=kept)
    # The guide alone: the stock model's chain knows nothing of this model.
    stock = stock.of_users(np.arange(fit.seen.n_users))
    kind, guide = fit.seen.kind, fit.guide_class
    return OwnScorer(stock=stock, own=own, kind=kind, guide=guide, training=(fit.seen, stock))


def _by_sweeps(
    fit: PyroFit[Any], own: OwnModel, guide: Guide | None, steps: svi.Steps, seed: int
) -> tuple[PosteriorScorer, dict[str, Array]]:
    """Fit a changed likelihood by the compiled sweep, and bring any guide to the result."""
    stock, start = fit.scorer.stock, replace(own, kept=_earlier(fit))
    with running(seed, "cpu", own.model):
        solve = import_module(stock.own_solver).solve
        given = fit.posterior, stock.most_rank, steps.max_steps, steps.tol, seed
        posterior, trace, drawn = solve(start, *given)
    if guide is not None:
        type(guide).__init__(guide, posterior)  # type: ignore[call-arg]
        _completed(own.model, guide, drawn, seed)
    return replace(stock.with_starts([(posterior, trace)]), engine="cavi", samples=None), drawn


def _trained(
    fit: PyroFit[Any], model: EdgeModel, own: OwnModel | None, guide: Any, trace: Trace
) -> tuple[PosteriorScorer, dict[str, Array]]:
    """Return what SVI has left in a guide: the stock posterior, and draws of any other sites."""
    stock = replace(fit.scorer.stock, engine="svi", samples=None)
    if not isinstance(guide, Guide):
        drawn = sites.draws_of(guide, GUIDE_DRAWS, (own or model).owners)
        stock = stock.with_starts([(fit.guide().posterior(model), trace)])
        return stock.with_sites(drawn, fit.seen), drawn
    new = own.of("user", "item", "all") - model.owners.keys() if own else None
    drawn = sites.draws_of(guide, GUIDE_DRAWS, new) if new else {}
    return stock.with_starts([(guide.posterior(model), trace)]), drawn


def refine(
    fit: PyroFit[Any],
    model: EdgeModel,
    guide: Callable[..., object] | None,
    steps: svi.Steps,
    seed: int,
    device: str,
) -> Any:
    """Do the work of `BayesianFit.refine`, and return the scorer."""
    own = _prepared(fit, model)
    usual = guide is None or type(guide) is fit.guide_class
    if own and own.swept and usual and device == "cpu" and steps.batch_size is None:
        stock, drawn = _by_sweeps(fit, own, cast(Guide | None, guide), steps, seed)
    else:
        guide = guide or fit.guide()
        if own and steps.batch_size and (names := own.of("edge")):
            raise GossamerError(f"{min(names)!r} is drawn for each edge, so leave out batch_size.")
        if isinstance(guide, Guide) and (own or not usual):
            _completed(model, guide, _earlier(fit), seed)
        trace = svi.optimise(model, guide, steps, seed, device)
        with running(seed, device, guide):
            stock, drawn = _trained(fit, model, own, guide, trace)
    if steps.tol and not stock.converged:
        message = f"refine had not converged after {stock.starts[0][1].sweeps} steps."
        warnings.warn(f"{message} Raise max_steps.", ConvergenceWarning, stacklevel=3)
    return _scorer(fit, stock, own, drawn)


def has_untrained(fit: PyroFit[Any], model: EdgeModel) -> bool:
    """Whether a model has new parameters that SVI has not yet trained."""
    _prepared(fit, model)
    added = dict(model.named_parameters()).keys() - dict(fit._model(None).named_parameters())
    return bool(added) and not model.trained


def sample(
    fit: PyroFit[Any], model: EdgeModel, plan: Plan, max_tree_depth: int, seed: int, device: str
) -> Any:
    """Do the work of `BayesianFit.sample`, and return the scorer."""
    own, stock, guide = _prepared(fit, model), fit.scorer.stock, fit.guide()
    if own:
        _completed(model, guide, _earlier(fit), seed)
    drawn, diverging = nuts.sample(model, guide, plan, max_tree_depth, seed, device)
    scorer = stock.with_starts([(guide.posterior(model), stock.starts[stock.best_start][1])])
    scorer = scorer.with_sites(drawn, fit.seen, plan.chains)
    samples = replace(scorer.samples, diverging=diverging)
    r_hat = split_r_hat(sampling.edge_scores(scorer, fit.seen, samples)).max()
    if not (mixed := bool(r_hat < sampling.MOST_R_HAT and diverging.mean() < _MOST_DIVERGING)):
        warnings.warn(
            f"NUTS has not mixed: R-hat of the predictions reaches {r_hat:.2f}, and "
            f"{diverging.sum()} transitions diverged. Raise warmup, draws or max_tree_depth.",
            ConvergenceWarning,
            stacklevel=3,
        )
    ((posterior, trace),) = scorer.starts
    scorer = scorer.with_starts([(posterior, replace(trace, converged=mixed))])
    return _scorer(fit, replace(scorer, engine="nuts", samples=samples), own, drawn)


def with_code(fit: PyroFit[Any], kind: type[EdgeModel]) -> OwnScorer:
    """Return the scorer of an own model that a file held, given the user's class."""
    saved: OwnScorer = fit.scorer
    training = type(fit)(fit.settings, *saved.training)
    try:
        own = _prepared(training, training.model(kind))
    except (TypeError, AttributeError) as error:  # these would be taken for damage to the file
        raise GossamerError(f"model={kind!r} could not be made from this fit: {error}") from error
    wrong = GossamerError(
        f"model={getattr(kind, '__name__', kind)} does not predict as the {saved.own.name} that "
        "was saved. Give the class that the fit was made with."
    )
    if own is None or saved.signed is None:
        raise wrong
    model = own.for_users(fit.posterior, fit.seen).model if saved.folded else own.model
    scorer = replace(
        saved, own=saved.own.around(model, own.coding, own.swept), guide=fit.guide_class
    )
    found = scorer.signature()
    if (
        found.shape != saved.signed.shape
        or (abs(found - saved.signed) > 1e-6 + 1e-3 * abs(found)).any()
    ):
        raise wrong
    return scorer
