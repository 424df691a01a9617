"""What users hold: settings that never change, and the fits that they return."""

from gossamer.estimators.base import Fit
from gossamer.estimators.baselines import AlwaysUp, ItemMean, Popularity, Random
from gossamer.estimators.blend import Blend, BlendFit
from gossamer.estimators.bulk import write_recommendations
from gossamer.estimators.checkpoint import Checkpoint
from gossamer.estimators.knn import ItemKNN
from gossamer.estimators.knn_implicit import ImplicitKNNFit
from gossamer.estimators.knn_votes import KNNFit
from gossamer.estimators.nmf_fit import NMFFit
from gossamer.estimators.sparse_nmf import SparseNMF
from gossamer.estimators.storage import load
from gossamer.estimators.vbpca import VBPCA
from gossamer.estimators.vbpca_fit import VBPCAFit

__all__ = [
    "VBPCA",
    "AlwaysUp",
    "Blend",
    "BlendFit",
    "Checkpoint",
    "Fit",
    "ImplicitKNNFit",
    "ItemKNN",
    "ItemMean",
    "KNNFit",
    "NMFFit",
    "Popularity",
    "Random",
    "SparseNMF",
    "VBPCAFit",
    "load",
    "write_recommendations",
]
