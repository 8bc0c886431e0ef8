"""The contenders of the tables benchmark, each at its default settings."""

from collections.abc import Callable
from typing import Any

from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import pympl

# (classification, text columns, numeric columns, seed) -> an unfitted estimator
Builder = Callable[[bool, list[str], list[str], int], Any]


def _ours(classify: bool, text: list[str], numeric: list[str], seed: int) -> Any:
    estimator = pympl.TabularClassifier if classify else pympl.TabularRegressor
    return estimator(random_state=seed)


def _catboost(classify: bool, text: list[str], numeric: list[str], seed: int) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator = CatBoostClassifier if classify else CatBoostRegressor
    return make_pipeline(
        FunctionTransformer(lambda X: X.fillna(dict.fromkeys(text, "missing"))),
        estimator(cat_features=text, random_seed=seed, verbose=0, allow_writing_files=False),
    )


def _lightgbm(classify: bool, text: list[str], numeric: list[str], seed: int) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    estimator = LGBMClassifier if classify else LGBMRegressor
    return make_pipeline(
        FunctionTransformer(lambda X: X.astype(dict.fromkeys(text, "category"))),
        estimator(random_state=seed, verbose=-1),
    )


def _realmlp(classify: bool, text: list[str], numeric: list[str], seed: int) -> Any:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    estimator = RealMLP_TD_Classifier if classify else RealMLP_TD_Regressor
    # RealMLP refuses missing numbers.
    impute = make_column_transformer(
        (SimpleImputer(strategy="median", add_indicator=True), numeric),
        (FunctionTransformer(lambda X: X.astype("category")), text),
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    return make_pipeline(impute, estimator(random_state=seed, device="cpu"))


def _sklearn(classify: bool, text: list[str], numeric: list[str], seed: int) -> Any:
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numeric),
        (OneHotEncoder(handle_unknown="ignore"), text),
    )
    if classify:
        return make_pipeline(encode, MLPClassifier(random_state=seed))
    network = MLPRegressor(random_state=seed)
    return make_pipeline(encode, TransformedTargetRegressor(network, transformer=StandardScaler()))


# name -> (the module it needs, its builder)
MODELS: dict[str, tuple[str, Builder]] = {
    "pympl": ("pympl", _ours),
    "catboost": ("catboost", _catboost),
    "lightgbm": ("lightgbm", _lightgbm),
    "realmlp": ("pytabkit", _realmlp),
    "sklearn": ("sklearn", _sklearn),
}
